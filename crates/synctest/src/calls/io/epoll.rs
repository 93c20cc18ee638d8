//! epoll(7). The program's instance stays real, and is waited on like any other descriptor.

use super::waiting::{await_endpoint, block_on, using};
use crate::calls::Reply;
use crate::calls::Stop::{Forward, Restart};
use crate::calls::args::{Arg, Call, In, Out};
use crate::calls::reply::from_kernel;
use crate::calls::signals::under_mask;
use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::engine::io::{EndpointId, READABLE};
use crate::engine::running::give_skipped_time;
use crate::event::{Wait, Waker};
use crate::model::Turn;
use crate::sys::kernel::raw;
use libc::epoll_event;

/// The program's room for events.
#[derive(Clone, Copy)]
pub struct Events {
    address: usize,
    most: i32,
}

impl Events {
    /// # Safety
    /// Until the call returns, `address` is null or has room for `most` events.
    #[inline(always)]
    pub unsafe fn new(address: usize, most: usize) -> Self {
        Self { address, most: most as i32 }
    }

    /// Puts an event first, and gives the rest of the room, of which there must be some.
    #[inline(always)]
    fn put(self, event: epoll_event) -> Self {
        assert!(self.most > 0);
        // SAFETY: `new` was promised the room.
        unsafe { Out::decode(self.address) }.put(event);
        Self { address: self.address + const { size_of::<epoll_event>() }, most: self.most - 1 }
    }

    /// Makes the real call, without waiting.
    #[inline(always)]
    fn ask(self, fd: i32) -> Reply {
        // SAFETY: `new` was promised the room.
        from_kernel(unsafe { raw!(SYS_epoll_pwait, fd, self.address, self.most) })
    }
}

pub fn control(
    handle: &mut Handle,
    [instance, operation, fd]: [i32; 3],
    event: In<epoll_event>,
    call: Call,
) -> Reply {
    let (Some(epoll), Some(member)) = (handle.endpoint(instance), handle.endpoint(fd)) else {
        return Err(Forward);
    };
    handle.descriptors().before_poll();
    call.make()?;
    let event = if operation == libc::EPOLL_CTL_DEL { None } else { event.get() };
    handle.descriptors().note_control(epoll, operation, (member, fd), event);
    Ok(0)
}

/// The instance's events, without waiting.
#[cfg_attr(not(debug_assertions), inline(always))]
fn harvest(handle: &mut Handle, id: EndpointId, events: Events) -> Reply {
    let descriptors = &mut *handle.descriptors();
    let (mut made_up, mut rest) = match descriptors.take_deferred(id) {
        Some(event) => (1, events.put(event)),
        None => (0, events),
    };
    while rest.most > 0
        && let Some(event) = descriptors.take_owed(id)
    {
        (made_up, rest) = (made_up + 1, rest.put(event));
    }
    let (Some(fd), 1..) = (descriptors.epoll_with_events(id), rest.most) else {
        return Ok(made_up);
    };
    match rest.ask(fd) {
        Ok(0) => {
            descriptors.note_no_events(id);
            Ok(made_up)
        }
        Ok(found) => Ok(made_up + found),
        failure => failure,
    }
}

#[inline(never)]
pub fn wait(
    handle: &mut Handle,
    fd: i32,
    events: Events,
    timeout: u64,
    mask: Option<u64>,
) -> Reply {
    let Some(id) = handle.endpoint(fd) else { return Err(Forward) };
    if events.most <= 0 || events.address == 0 {
        return Err(Forward);
    }
    let faces_outside = handle.descriptors().may_face_outside(id);
    if faces_outside {
        match give_skipped_time(handle, &[(id, READABLE)], Wait::Poll) {
            Some(Waker::Signal) => return interrupted(handle, false),
            // Other threads have run, and may have closed the descriptor.
            Some(_) => return Err(Restart),
            None => {}
        }
    }
    let found = harvest(handle, id, events);
    if !matches!(found, Ok(0)) || timeout == 0 {
        if faces_outside {
            handle.descriptors().note_poll(id);
        }
        handle.turn(Turn::Poll);
        return found;
    }
    let block = block_on(id, Wait::Poll, READABLE, handle.deadline_in(timeout));
    let until_found = |handle: &mut Handle| loop {
        let waker = await_endpoint(handle, id, &block);
        match (harvest(handle, id, events), waker) {
            (Ok(0), Some(Waker::Signal)) => return interrupted(handle, false),
            (Ok(0), Some(Waker::Deadline)) => return Ok(0),
            (Ok(0), _) => {}
            (found, _) => return found,
        }
    };
    using(handle, id, |handle| under_mask(handle, mask, until_found))
}
