//! epoll(7). The program's instance stays real, and is waited on like any other descriptor.

use super::polling::{with_mask, with_timeout};
use super::waiting::await_endpoint;
use super::waiting::using;
use super::{FORWARD, give, given};
use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::engine::io::{EndpointId, Kind, READABLE};
use crate::event::{Wait, Waker};
use crate::model::Turn;
use crate::sys::arch::{Args, syscall};
use crate::sys::kernel::raw;
use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, epoll_event};

pub unsafe fn control(engine: &mut Handle, args: &Args) -> isize {
    let &[instance, operation, fd, event, ..] = args;
    let (Some(epoll), Some(member)) =
        (engine.endpoint(instance as i32), engine.endpoint(fd as i32))
    else {
        return FORWARD;
    };
    let descriptors = &mut engine.world.descriptors;
    descriptors.touch();
    // SAFETY: the caller's promise.
    let result = unsafe { syscall(libc::SYS_epoll_ctl, args) };
    if result != 0 {
        return result;
    }
    let endpoint = &mut descriptors.endpoints[member];
    match (operation as i32, endpoint.epolls.iter().position(|&other| other == epoll)) {
        (EPOLL_CTL_ADD, _) => endpoint.epolls.push(epoll),
        (EPOLL_CTL_DEL, Some(index)) => _ = endpoint.epolls.remove(index as u32),
        _ => {}
    }
    if let Kind::EventFd(registration) = &mut endpoint.kind {
        let event = if operation as i32 == EPOLL_CTL_DEL {
            None
        } else {
            // SAFETY: the kernel has just read the event.
            unsafe { given::<epoll_event>(event) }
        };
        let is_plain_edge = |event: &epoll_event| {
            event.events as i32 & !libc::EPOLLRDHUP == libc::EPOLLIN | libc::EPOLLET
        };
        *registration = event
            .filter(is_plain_edge)
            .map(|event| epoll_event { events: libc::EPOLLIN as u32, ..event });
    }
    descriptors.note_interest(member);
    result
}

/// The instance's events, without waiting.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn harvest(engine: &mut Handle, id: EndpointId, events: usize, most: usize) -> isize {
    let descriptors = &mut engine.world.descriptors;
    let endpoint = &descriptors.endpoints[id];
    let (fd, is_empty) = (endpoint.fd, descriptors.is_unchanged_since(endpoint.empty_at));
    // SAFETY: the buffer has room for `most` events, which is one or more.
    unsafe {
        let made_up = match descriptors.take_deferred(id) {
            Some(event) => {
                give(events, event);
                1
            }
            None => 0,
        };
        if is_empty || made_up == most {
            return made_up as isize;
        }
        let found =
            raw!(SYS_epoll_pwait, fd, events + made_up * size_of::<epoll_event>(), most - made_up);
        if found == 0 && matches!(descriptors.endpoints[id].kind, Kind::Epoll) {
            descriptors.endpoints[id].empty_at = descriptors.changes;
        }
        if found < 0 { found } else { found + made_up as isize }
    }
}

#[inline(never)]
pub unsafe fn wait(
    engine: &mut Handle,
    &[fd, events, most, ..]: &Args,
    timeout: u64,
    mask: usize,
) -> isize {
    let Some(id) = engine.endpoint(fd as i32) else { return FORWARD };
    if most as i32 <= 0 || events == 0 {
        return FORWARD;
    }
    let most = most as u32 as usize;
    // SAFETY: the caller's promise.
    let found = unsafe { harvest(engine, id, events, most) };
    if found != 0 || timeout == 0 {
        let descriptors = &mut engine.world.descriptors;
        if !descriptors.outside.is_empty() && descriptors.has_outside_member(id) {
            descriptors.note_outside_poll(id);
        }
        engine.turn(Turn::Poll);
        return found;
    }
    let deadline = engine.deadline_in(timeout);
    let until_found = |engine: &mut Handle| loop {
        let waker = await_endpoint(engine, id, Wait::Poll, READABLE, deadline);
        // SAFETY: the caller's promise.
        match (unsafe { harvest(engine, id, events, most) }, waker) {
            (0, Some(Waker::Signal)) => return crate::calls::untyped(interrupted(engine, false)),
            (0, Some(Waker::Deadline)) => return 0,
            (0, _) => {}
            (found, _) => return found,
        }
    };
    // SAFETY: the caller's promise.
    using(engine, id, |engine| unsafe { with_mask(engine, mask, until_found) })
}

/// `epoll_pwait2`.
pub unsafe fn wait_precisely(engine: &mut Handle, args: &Args) -> isize {
    // SAFETY: the caller's promise; the fourth argument is null or a `timespec`.
    unsafe {
        with_timeout(engine, &mut given(args[3]), |engine, timeout| {
            wait(engine, args, timeout, args[4])
        })
    }
}
