//! What the functions of `synctest::net` do in the engine.

use super::descendants;
use super::gate::with_engine;
use crate::engine::core::{Errand, Handle, baton};
use crate::engine::net::Relay;
use crate::event::{EventKind, HostNumber, LinkChange, Misuse, Wait, Waker};
use crate::heap::List;
use crate::model::net::{MOST_HOSTS, Network};
use crate::model::tree::Place;
use crate::model::{Block, Deadline, Id, Key, State};
use crate::sys::processes;
use std::sync::atomic::Ordering::SeqCst;

/// Runs `action` in the calling thread's bubble. `bubble` is the one that the hosts in question are of.
fn in_bubble<T>(
    bubble: Option<u64>,
    action: impl FnOnce(&mut Handle) -> Result<T, Misuse>,
) -> Result<T, Misuse> {
    let checked = |handle: &mut Handle| {
        if bubble.is_some_and(|bubble| bubble != handle.descriptors().network_secret()) {
            return Err(Misuse::OtherBubble);
        }
        action(handle)
    };
    with_engine(checked).unwrap_or(Err(Misuse::Outside))
}

fn on_relay<T>(handle: &mut Handle, action: impl FnOnce(&mut Relay) -> T) -> Result<T, Misuse> {
    let is_child = handle.descriptors().remote_relay().is_some();
    handle.descriptors().with_relay(action).ok_or(if is_child {
        Misuse::Child
    } else {
        Misuse::NoDescriptors
    })
}

fn on_network(bubble: Option<u64>, action: impl FnOnce(&mut Network)) -> Result<(), Misuse> {
    in_bubble(bubble, |handle| on_relay(handle, |relay| action(&mut relay.network)))
}

/// Gives what stands for the bubble, and the host's number there.
pub fn add(name: &str) -> Result<(u64, HostNumber), Misuse> {
    in_bubble(None, |handle| {
        let host = on_relay(handle, |Relay { network, .. }| match network.host_count() {
            _ if network.host_named(Network::name_key(name.as_bytes())).is_some() => {
                Err(Misuse::NameTaken)
            }
            MOST_HOSTS => Err(Misuse::TooManyHosts(MOST_HOSTS)),
            _ => Ok(network.add_host(name.as_bytes())),
        })??;
        handle.model.add_host();
        if let Some(page) = descendants::page(handle) {
            page.calendars[usize::from(host)].set(handle.model.calendar_origin());
        }
        Ok((handle.descriptors().network_secret(), host))
    })
}

/// Moves the calling thread to the host, which restarts if it has crashed. Gives the host that it was on.
pub fn enter(bubble: u64, host: HostNumber) -> Result<HostNumber, Misuse> {
    in_bubble(Some(bubble), |handle| {
        on_relay(handle, |relay| relay.network.restart(host))?;
        Ok(handle.model.move_to(host))
    })
}

/// Undoes [`enter`]. A thread that has outlived the bubble has nothing to undo.
pub fn leave(bubble: u64, host: HostNumber) {
    let _ = in_bubble(Some(bubble), |handle| Ok(handle.model.move_to(host)));
}

pub fn change_link(
    bubble: u64,
    [a, b]: [HostNumber; 2],
    is_one_way: bool,
    change: LinkChange,
) -> Result<(), Misuse> {
    on_network(Some(bubble), |network| {
        network.change_link([a, b], change);
        if !is_one_way {
            network.change_link([b, a], change);
        }
    })
}

pub fn reset(bubble: u64, hosts: [HostNumber; 2], is_one_way: bool) -> Result<(), Misuse> {
    on_network(Some(bubble), |network| network.reset_between(hosts, is_one_way))
}

pub fn partition(one: &[HostNumber], other: &[HostNumber]) -> Result<(), Misuse> {
    on_network(None, |network| network.partition(one, other))
}

pub fn heal() -> Result<(), Misuse> {
    on_network(None, Network::heal)
}

/// Succeeds if the calling thread is in this bubble.
pub fn check(bubble: u64) -> Result<(), Misuse> {
    in_bubble(Some(bubble), |_| Ok(()))
}

pub fn crash(bubble: u64, host: HostNumber) -> Result<(), Misuse> {
    in_bubble(Some(bubble), |handle| {
        let own = &handle.model.threads[handle.model.current];
        if own.host == host || own.born_on == host {
            return Err(Misuse::OwnHost);
        }
        await_rest(handle, host);
        baton::ensure(handle);
        on_relay(handle, |relay| relay.crash(host))?;
        let threads = handle.model.threads.iter();
        let doomed =
            threads.filter(|(_, thread)| thread.born_on == host && thread.state != State::Ended);
        for &id in doomed.map(|(id, _)| id).collect::<List<Id>>().iter() {
            stop(handle, id);
        }
        handle.descriptors().release_locks(host);
        kill_processes(handle, host);
        Ok(())
    })
}

/// Hosts share a process, and so its locks, such as those of the allocator and of standard output. A
/// thread that was stopped while it held one would stop the other hosts too, as no real crash does.
fn await_rest(handle: &mut Handle, host: HostNumber) {
    const IDLE: Block = Block::new(Wait::Idle, Key::IDLE, Deadline::NONE);
    let (model, threads) = (&handle.model, &handle.threads);
    if model.threads.iter().any(|(id, thread)| {
        thread.born_on == host && threads.has_started(id) && model.may_be_interrupted(id)
    }) {
        handle.block(&IDLE);
    }
}

fn kill_processes(handle: &mut Handle, host: HostNumber) {
    let Some(page) = descendants::page(handle) else { return };
    let is_on_host = |place: &Place| page.table[*place].host.load(SeqCst) == u32::from(host);
    let ids = page.table.places().filter(is_on_host).map(|place| page.table[place].id());
    let ids: List<i32> = ids.filter(|&id| id > 0).collect();
    // All are killed before any is waited for, so that none sees another end.
    ids.iter().for_each(|&id| processes::kill(id, libc::SIGKILL));
    ids.iter().for_each(|&id| descendants::signalling(handle, id, libc::SIGKILL, || ()));
}

/// Has a thread finish its call as a leftover does, so that it holds nothing of the engine's.
fn stop(handle: &mut Handle, id: Id) {
    handle.model.interrupt(id, Waker::Signal);
    handle.model.unqueue(id);
    (handle.errand, handle.crasher) = (Errand::Evict, Some(handle.model.current));
    handle.carrier.call_attention();
    handle.switch(id);
    (handle.errand, handle.crasher) = (Errand::None, None);
}

/// The last thing that a thread of a crashed host does. Its stack stays as it is, since other threads
/// may have borrowed from it.
pub(super) fn halt(mut handle: Handle, crasher: Id) -> ! {
    let id = handle.model.current;
    handle.alarms().forget_thread(id);
    handle.threads().abandon();
    handle.signals().end_thread();
    handle.model.record(EventKind::Ended);
    handle.switch(crasher);
    unreachable!("nothing switches back to a thread of a crashed host")
}
