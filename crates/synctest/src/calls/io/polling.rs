//! Waiting for several descriptors: poll(2) and select(2).
//!
//! Each `look` is the real call, with a timeout of nothing.

use super::args::Array;
use super::waiting::{await_endpoint, block_on, fail_to_watch};
use crate::calls::Reply;
use crate::calls::Stop::Failed;
use crate::calls::args::{In, Out};
use crate::calls::clocks::{Timeval, from_timeval, to_timeval};
use crate::calls::signals::under_mask;
use crate::calls::waiting::{interrupted, is_valid};
use crate::engine::Handle;
use crate::engine::io::{EndpointId, READABLE, TROUBLE, WRITABLE};
use crate::engine::running::give_skipped_time;
use crate::event::{Wait, Waker};
use crate::heap::List;
use crate::model::{Block, Deadline, Key, MILLISECOND, NEVER, Stamp, Turn};
use crate::sys::io;

/// A timeout in milliseconds, where any negative number means none.
#[inline(always)]
pub fn milliseconds(timeout: usize) -> u64 {
    if (timeout as i32) < 0 { NEVER } else { timeout as u32 as u64 * MILLISECOND }
}

/// Runs `wait` with a timeout that is given as a span, and leaves in its place what is left of it.
pub fn with_timeout(
    handle: &mut Handle,
    timeout: &mut Option<Stamp>,
    wait: impl FnOnce(&mut Handle, u64) -> Reply,
) -> Reply {
    match timeout {
        None => wait(handle, NEVER),
        Some(timeout) if !is_valid(*timeout) => Err(Failed(libc::EINVAL)),
        Some(timeout) => {
            let deadline = handle.deadline_in(timeout.span());
            let reply = wait(handle, timeout.span());
            *timeout = handle.model().time.left(deadline).min(*timeout);
            reply
        }
    }
}

/// [`with_timeout`] for the program's `timespec`, to which the kernel writes what is left.
pub fn timed(
    handle: &mut Handle,
    timeout: In<Stamp>,
    left: Out<Stamp>,
    wait: impl FnOnce(&mut Handle, u64) -> Reply,
) -> Reply {
    let mut timeout = timeout.get();
    let reply = with_timeout(handle, &mut timeout, wait);
    left.put(timeout.unwrap_or_default());
    reply
}

/// As [`timed`], for the `timeval` of `select`, whose microseconds may exceed a second.
pub fn timed_coarsely(
    handle: &mut Handle,
    timeout: In<Timeval>,
    left: Out<Timeval>,
    wait: impl FnOnce(&mut Handle, u64) -> Reply,
) -> Reply {
    let carry = |[seconds, micros]: Timeval| {
        [seconds.saturating_add(micros / 1_000_000), micros % 1_000_000]
    };
    let mut timeout = timeout.get().map(carry).map(from_timeval);
    let reply = with_timeout(handle, &mut timeout, wait);
    left.put(to_timeval(timeout.unwrap_or_default()));
    reply
}

/// Blocks until `look` finds something. `members` gives each descriptor with the events wanted of it.
fn await_any(
    handle: &mut Handle,
    timeout: u64,
    members: impl Iterator<Item = (i32, u32)>,
    look: impl Fn() -> Reply,
) -> Reply {
    let look = |handle: &mut Handle| loop {
        handle.descriptors().before_poll();
        // Even a call that does not wait fails if a signal comes during it.
        match look() {
            Err(Failed(libc::EINTR)) => {}
            reply => return reply,
        }
    };
    let mut found = look(handle)?;
    if found != 0 && !handle.descriptors().has_outside() {
        handle.turn(Turn::Poll);
        return Ok(found);
    }
    let members: List<(EndpointId, u32)> =
        members.filter_map(|(fd, events)| Some((handle.endpoint(fd)?, events))).collect();
    members.iter().for_each(|&(id, _)| handle.descriptors().retain(id));
    let wait = || {
        match give_skipped_time(handle, &members, Wait::Poll) {
            Some(Waker::Signal) if found == 0 => return interrupted(handle, false),
            Some(_) => found = look(handle)?,
            None => {}
        }
        if found != 0 || timeout == 0 {
            // To ask for no events, as std does at start-up, is only to check that a descriptor is open.
            let wanted = members.iter().filter(|&&(_, events)| found == 0 && events != TROUBLE);
            wanted.for_each(|&(id, _)| handle.descriptors().note_poll(id));
            handle.turn(Turn::Poll);
            return Ok(found);
        }
        let deadline = handle.deadline_in(timeout);
        loop {
            let waker = await_members(handle, &members, deadline);
            match (look(handle)?, waker) {
                (0, Some(Waker::Signal)) => return interrupted(handle, false),
                (0, Some(Waker::Deadline)) => return Ok(0),
                (0, _) => {}
                (found, _) => return Ok(found),
            }
        }
    };
    let reply = { wait }();
    members.iter().for_each(|&(id, _)| handle.descriptors().release(id));
    reply
}

fn await_members(
    handle: &mut Handle,
    members: &[(EndpointId, u32)],
    deadline: Deadline,
) -> Option<Waker> {
    match *members {
        [] => {
            let wait = if deadline.at == NEVER { Wait::Signal } else { Wait::Sleep };
            handle.block(&Block::new(wait, Key::NONE, deadline))
        }
        [(id, events)] => await_endpoint(handle, id, &block_on(id, Wait::Poll, events, deadline)),
        _ => {
            for &(id, _) in members {
                if !handle.descriptors().start_waiting(id, false) {
                    fail_to_watch(handle);
                }
            }
            let waker = handle.block(&Block::new(Wait::Poll, Key::POLLERS, deadline));
            members.iter().for_each(|&(id, _)| handle.descriptors().stop_waiting(id, false));
            waker
        }
    }
}

pub fn poll(
    handle: &mut Handle,
    entries: Array<libc::pollfd>,
    timeout: u64,
    mask: Option<u64>,
    look: impl Fn() -> Reply,
) -> Reply {
    const OUTPUT: i16 = libc::POLLOUT | libc::POLLWRNORM | libc::POLLWRBAND;
    let members = entries.iter().map(|entry| match entry.events {
        0 => (entry.fd, TROUBLE),
        events => (entry.fd, if events & OUTPUT != 0 { READABLE | WRITABLE } else { READABLE }),
    });
    under_mask(handle, mask, |handle| await_any(handle, timeout, members, look))
}

/// How many bits of its sets a `select` of `count` descriptors uses. The kernel stops at the end of the
/// table of descriptors, so a program may give a count that is larger than its sets.
pub fn bits_in_use(count: usize) -> usize {
    // The size of the table is a power of two.
    let mut size = libc::FD_SETSIZE;
    while size < count && io::is_in_table(size) {
        size *= 2;
    }
    size.min(count)
}

pub fn select(
    handle: &mut Handle,
    count: usize,
    sets: [Array<u64>; 3],
    timeout: u64,
    mask: Option<u64>,
    look: impl Fn() -> Reply,
) -> Reply {
    let wanted = sets.map(|set| set.iter().collect::<List<u64>>());
    let restore = || {
        for (set, wanted) in sets.iter().zip(&wanted) {
            wanted.iter().enumerate().for_each(|(index, &word)| set.set(index, word));
        }
    };
    let has = |set: usize, fd: usize| {
        wanted[set].get(fd / 64).is_some_and(|word| word >> (fd % 64) & 1 != 0)
    };
    let members = (0..count).filter(|&fd| has(0, fd) || has(1, fd) || has(2, fd));
    let members =
        members.map(|fd| (fd as i32, if has(1, fd) { READABLE | WRITABLE } else { READABLE }));
    let look = || {
        restore();
        look()
    };
    under_mask(handle, mask, |handle| await_any(handle, timeout, members, look))
        .inspect_err(|_| restore())
}
