//! The part of the C interface that is behind `python/synctest/net.py`. Each text is an error.

use super::{Text, give, take};
use crate::engine::life::retune;
use crate::engine::{hosts, with_engine};
use crate::event::{HostNumber, LinkChange, Misuse};
use crate::event::{check_host_name, host_address, host_address_v6};

#[repr(C)]
struct Host {
    name: Text,
    bubble: u64,
    number: HostNumber,
    address: [u8; 4],
    address_v6: [u8; 16],
}

impl Host {
    fn name(&self) -> String {
        // SAFETY: only the package makes a `Host`, and it gives each a C string.
        unsafe { take(self.name) }
    }

    /// The tests of a run share a bubble, so it is not enough that the host is of the caller's.
    fn check(&self) -> Result<(), String> {
        hosts::check(self.bubble).map_err(|misuse| misuse.describe(&self.name()))?;
        if with_engine(|handle| retune::has_host_ended(handle, self.number)) == Some(true) {
            return Err(format!(
                "host {:?} has ended with the test or fixture that made it",
                self.name()
            ));
        }
        Ok(())
    }

    fn act(&self, action: impl FnOnce() -> Result<(), Misuse>) -> Text {
        let act = |()| action().map_err(|misuse| misuse.describe(&self.name()));
        give(self.check().and_then(act).err())
    }
}

#[unsafe(no_mangle)]
extern "C" fn synctest_check_host_name(host: &Host) -> Text {
    give(check_host_name(&host.name()).err().map(str::to_owned))
}

/// Fills in all but the name.
#[unsafe(no_mangle)]
extern "C" fn synctest_add_host(host: &mut Host) -> Text {
    let name = host.name();
    let added = hosts::add(&name).map(|(bubble, number)| {
        (host.bubble, host.number) = (bubble, number);
        host.address = host_address(number).octets();
        host.address_v6 = host_address_v6(number).octets();
    });
    give(added.err().map(|misuse| misuse.describe(&name)))
}

#[unsafe(no_mangle)]
extern "C" fn synctest_end_host(host: &Host) {
    if host.check().is_ok() {
        with_engine(|handle| retune::end_host(handle, host.number));
    }
}

#[unsafe(no_mangle)]
extern "C" fn synctest_check_host(host: &Host) -> Text {
    host.act(|| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn synctest_enter_host(host: &Host, from: &mut HostNumber) -> Text {
    host.act(|| hosts::enter(host.bubble, host.number).map(|number| *from = number))
}

#[unsafe(no_mangle)]
extern "C" fn synctest_leave_host(host: &Host, to: HostNumber) {
    hosts::leave(host.bubble, to);
}

/// The caller has the interpreter's lock, so no thread of the host does. One may be on its way to
/// the lock's queue, with the mutex that guards it. So the others first run until they block.
#[unsafe(no_mangle)]
extern "C" fn synctest_crash_host(host: &Host) -> Text {
    host.act(|| {
        with_engine(retune::let_others_block);
        hosts::crash(host.bubble, host.number)
    })
}

fn change_link(a: &Host, b: &Host, is_one_way: bool, change: LinkChange) -> Text {
    a.act(|| hosts::change_link(a.bubble, [a.number, b.number], is_one_way, change))
}

#[unsafe(no_mangle)]
extern "C" fn synctest_set_latency(a: &Host, b: &Host, is_one_way: bool, time: u64) -> Text {
    change_link(a, b, is_one_way, LinkChange::Latency(time))
}

#[unsafe(no_mangle)]
extern "C" fn synctest_set_jitter(a: &Host, b: &Host, is_one_way: bool, time: u64) -> Text {
    change_link(a, b, is_one_way, LinkChange::Jitter(time))
}

#[unsafe(no_mangle)]
extern "C" fn synctest_set_loss(a: &Host, b: &Host, is_one_way: bool, share: f64) -> Text {
    change_link(a, b, is_one_way, LinkChange::Loss(share))
}

/// A `rate` of zero lifts the limit.
#[unsafe(no_mangle)]
extern "C" fn synctest_set_bandwidth(a: &Host, b: &Host, is_one_way: bool, rate: u64) -> Text {
    change_link(a, b, is_one_way, LinkChange::Bandwidth(rate))
}

#[unsafe(no_mangle)]
extern "C" fn synctest_reset_link(a: &Host, b: &Host, is_one_way: bool) -> Text {
    a.act(|| hosts::reset(a.bubble, [a.number, b.number], is_one_way))
}

/// The first `split` of the `count` hosts are one side. The package has checked each.
#[unsafe(no_mangle)]
unsafe extern "C" fn synctest_partition(
    all: *const HostNumber,
    count: usize,
    split: usize,
) -> Text {
    // SAFETY: the package passes an array of that length.
    let (one, other) = unsafe { std::slice::from_raw_parts(all, count) }.split_at(split);
    give(hosts::partition(one, other).err().map(|misuse| misuse.describe("")))
}

#[unsafe(no_mangle)]
extern "C" fn synctest_heal() -> Text {
    give(hosts::heal().err().map(|misuse| misuse.describe("")))
}
