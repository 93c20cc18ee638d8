//! Waiting for several descriptors: poll(2) and select(2).

use super::waiting::await_endpoint;
use super::waiting::watch;
use super::{give, given};
use crate::calls::clocks::{from_timeval, to_timeval};
use crate::calls::waiting::interrupted;
use crate::calls::waiting::is_valid;
use crate::engine::Handle;
use crate::engine::io::{EndpointId, READABLE, TROUBLE, WRITABLE};
use crate::event::{Wait, Waker};
use crate::heap::List;
use crate::model::{Block, Key, MILLISECOND, NEVER, Stamp, Turn};
use crate::sys::arch::Args;
use crate::sys::kernel::{error, raw};

/// A timeout in milliseconds, where any negative number means none.
#[inline(always)]
pub fn milliseconds(timeout: usize) -> u64 {
    if (timeout as i32) < 0 { NEVER } else { timeout as u32 as u64 * MILLISECOND }
}

/// Runs `wait` with the thread's signal mask replaced by the set at `mask`, if that is not null.
/// A signal that ends the wait is handled before the old mask comes back.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn with_mask(
    engine: &mut Handle,
    mask: usize,
    wait: impl FnOnce(&mut Handle) -> isize,
) -> isize {
    // SAFETY: a signal set starts with the kernel's 64 bits.
    let Some(mask) = (unsafe { given::<u64>(mask) }) else { return wait(engine) };
    let id = engine.model.current;
    let old = engine.world.signals.threads[id].mask;
    engine.signals().set_own_mask(mask);
    let result = wait(engine);
    if result == error(libc::EINTR) {
        engine.world.signals.threads[id].saved_mask = Some(old);
    } else {
        engine.signals().set_own_mask(old);
    }
    result
}

/// Runs `wait` with a timeout that is given as a span, and writes back what is left, as the kernel
/// does.
pub fn with_timeout(
    engine: &mut Handle,
    timeout: &mut Option<Stamp>,
    wait: impl FnOnce(&mut Handle, u64) -> isize,
) -> isize {
    match timeout {
        None => wait(engine, NEVER),
        Some(timeout) if !is_valid(*timeout) => error(libc::EINVAL),
        Some(timeout) => {
            let deadline = engine.deadline_in(timeout.span());
            let result = wait(engine, timeout.span());
            *timeout = engine.model.time.left(deadline).min(*timeout);
            result
        }
    }
}

/// Blocks until `look`, which asks the kernel without waiting, finds something. `members` gives
/// each descriptor with the events wanted of it.
fn await_any(
    engine: &mut Handle,
    timeout: u64,
    members: impl Iterator<Item = (i32, u32)>,
    mut look: impl FnMut() -> isize,
) -> isize {
    engine.world.descriptors.touch();
    let mut found = look();
    if found != 0 {
        engine.turn(Turn::Poll);
        return found;
    }
    let members: List<(EndpointId, u32)> =
        members.filter_map(|(fd, events)| Some((engine.endpoint(fd)?, events))).collect();
    if timeout == 0 {
        // To ask for no events, as std does at start-up, is only to check that a descriptor is open.
        let wanted = members.iter().filter(|&&(_, events)| events != TROUBLE);
        wanted.for_each(|&(id, _)| engine.world.descriptors.note_poll(id));
        engine.turn(Turn::Poll);
        return 0;
    }
    let deadline = engine.deadline_in(timeout);
    let is_crowd = u32::from(members.len() > 1);
    for &(id, _) in members.iter() {
        watch(engine, id);
        engine.world.descriptors.retain(id);
        engine.world.descriptors.endpoints[id].pollers += is_crowd;
    }
    engine.world.descriptors.waiting += is_crowd;
    while found == 0 {
        let waker = match *members {
            [] => engine.block(&Block::new(
                if timeout == NEVER { Wait::Signal } else { Wait::Sleep },
                Key::NONE,
                deadline,
            )),
            [(id, events)] => await_endpoint(engine, id, Wait::Poll, events, deadline),
            _ => engine.block(&Block::new(Wait::Poll, Key::POLLERS, deadline)),
        };
        engine.world.descriptors.touch();
        found = look();
        match waker {
            Some(Waker::Signal) if found == 0 => {
                found = crate::calls::untyped(interrupted(engine, false))
            }
            Some(Waker::Deadline) => break,
            _ => {}
        }
    }
    engine.world.descriptors.waiting -= is_crowd;
    for &(id, _) in members.iter() {
        engine.world.descriptors.endpoints[id].pollers -= is_crowd;
        engine.world.descriptors.release(id);
    }
    found
}

pub unsafe fn poll(
    engine: &mut Handle,
    &[entries, count, ..]: &Args,
    timeout: u64,
    mask: usize,
) -> isize {
    let members = (0..count as u32 as usize).map(|index| {
        // SAFETY: the kernel has read the entries by the time that this runs.
        let entry = unsafe { *(entries as *const libc::pollfd).add(index) };
        let wants_room = entry.events & (libc::POLLOUT | libc::POLLWRNORM | libc::POLLWRBAND) != 0;
        match entry.events {
            0 => (entry.fd, TROUBLE),
            _ => (entry.fd, if wants_room { READABLE | WRITABLE } else { READABLE }),
        }
    });
    // SAFETY: the caller's promise.
    unsafe {
        let look =
            || retry(|| raw!(SYS_ppoll, entries, count, &mut Stamp::default() as *mut Stamp));
        with_mask(engine, mask, |engine| await_any(engine, timeout, members, look))
    }
}

/// Even a call that does not wait fails if one of synctest's own signals happens to be pending.
fn retry(mut look: impl FnMut() -> isize) -> isize {
    std::iter::repeat_with(&mut look).find(|&result| result != error(libc::EINTR)).unwrap_or(0)
}

pub unsafe fn ppoll(engine: &mut Handle, args: &Args) -> isize {
    // SAFETY: the caller's promise; the third argument is null or a `timespec`.
    unsafe {
        let mut timeout = given(args[2]);
        let result = with_timeout(engine, &mut timeout, |engine, timeout| {
            poll(engine, args, timeout, args[3])
        });
        give(args[2], timeout.unwrap_or_default());
        result
    }
}

unsafe fn select_sets(
    engine: &mut Handle,
    &[count, read, write, except, ..]: &Args,
    timeout: u64,
    mask: usize,
) -> isize {
    let Ok(count) = usize::try_from(count as i32) else { return error(libc::EINVAL) };
    let sets = [read, write, except].map(|set| set as *mut u64);
    let words = count.div_ceil(64);
    // SAFETY: the caller's promise; each set is null or has `words` words.
    unsafe {
        let wanted = sets.map(|set| {
            (0..words)
                .map(|word| if set.is_null() { 0 } else { *set.add(word) })
                .collect::<List<u64>>()
        });
        let restore = || {
            sets.iter()
                .zip(&wanted)
                .filter(|(set, _)| !set.is_null())
                .for_each(|(set, wanted)| set.copy_from(wanted.as_ptr(), words))
        };
        let has = |set: usize, fd: usize| wanted[set][(fd / 64) as u32] >> (fd % 64) & 1 != 0;
        let members = (0..count).filter(|&fd| has(0, fd) || has(1, fd) || has(2, fd));
        let members =
            members.map(|fd| (fd as i32, if has(1, fd) { READABLE | WRITABLE } else { READABLE }));
        let look = || {
            retry(|| {
                restore();
                raw!(SYS_pselect6, count, read, write, except, &mut Stamp::default() as *mut Stamp)
            })
        };
        let result = with_mask(engine, mask, |engine| await_any(engine, timeout, members, look));
        if result < 0 {
            restore();
        }
        result
    }
}

pub unsafe fn select(engine: &mut Handle, args: &Args) -> isize {
    // SAFETY: the caller's promise; the fifth argument is null or a `timeval`.
    unsafe {
        let carry = |[seconds, micros]: [i64; 2]| {
            [seconds.saturating_add(micros / 1_000_000), micros % 1_000_000]
        };
        let mut timeout = given(args[4]).map(carry).map(from_timeval);
        let result = with_timeout(engine, &mut timeout, |engine, timeout| {
            select_sets(engine, args, timeout, 0)
        });
        give(args[4], to_timeval(timeout.unwrap_or_default()));
        result
    }
}

pub unsafe fn pselect(engine: &mut Handle, args: &Args) -> isize {
    // SAFETY: the caller's promise; the last two are null, or a `timespec` and a pointer to a mask.
    unsafe {
        let (mut timeout, mask) = (given(args[4]), given(args[5]).unwrap_or(0));
        let result = with_timeout(engine, &mut timeout, |engine, timeout| {
            select_sets(engine, args, timeout, mask)
        });
        give(args[4], timeout.unwrap_or_default());
        result
    }
}
