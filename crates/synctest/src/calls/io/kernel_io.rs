//! Requests that the kernel serves by itself: io_uring_enter(2), io_submit(2) and io_getevents(2).

use super::polling::with_timeout;
use super::waiting::{await_endpoint, block_on, using};
use crate::calls::Reply;
use crate::calls::Stop::{Failed, Forward};
use crate::calls::args::{Arg, Call, In};
use crate::calls::signals::under_mask;
use crate::calls::waiting::{interrupted, is_valid};
use crate::engine::Handle;
use crate::engine::io::{EndpointId, READABLE};
use crate::event::{Wait, Waker};
use crate::heap::List;
use crate::model::{Block, Key, Recheck, Stamp, Turn};
use crate::sys::ring::{EpollControl, Parameters, Ring};

/// From `linux/io_uring.h`.
const ENTER_GETEVENTS: u32 = 1;
const ENTER_SQ_WAKEUP: u32 = 1 << 1;
const ENTER_EXT_ARG: u32 = 1 << 3;
const ENTER_REGISTERED_RING: u32 = 1 << 4;
const ENTER_NO_IOWAIT: u32 = 1 << 7;
const REGISTER_RESIZE_RINGS: u32 = 33;
const REGISTER_USE_REGISTERED_RING: u32 = 1 << 31;

pub fn make_ring(handle: &mut Handle, parameters: In<Parameters>, call: Call) -> Reply {
    let fd = call.make()?;
    match parameters.get().and_then(|parameters| Ring::view(fd as i32, parameters)) {
        Some(ring) => handle.descriptors().add_ring(fd as i32, ring),
        None => handle.descriptors().note_ring_request(None),
    }
    Ok(fd)
}

/// `io_uring_register`.
pub fn register(handle: &mut Handle, operation: u32) -> Reply {
    if operation & !REGISTER_USE_REGISTERED_RING == REGISTER_RESIZE_RINGS {
        handle.descriptors().lose_sight_of_rings();
    }
    Err(Forward)
}

/// What `io_uring_enter` waits for.
pub struct RingWait {
    completions: u32,
    mask: Option<u64>,
    timeout: Option<Stamp>,
}

impl RingWait {
    /// `None` if the call waits in a way that only the kernel can.
    ///
    /// # Safety
    /// These are the last four arguments of a sound call.
    pub unsafe fn decode(least: u32, flags: u32, argument: usize, size: usize) -> Option<Self> {
        if flags & !(ENTER_GETEVENTS | ENTER_SQ_WAKEUP | ENTER_EXT_ARG | ENTER_NO_IOWAIT) != 0 {
            return None;
        }
        // SAFETY: the argument is a signal set, or else an `io_uring_getevents_arg`. That points to the
        // set and the timeout, and has a second timeout in the high half of its middle word.
        unsafe {
            let [mask, middle, timeout] = match (flags & ENTER_GETEVENTS, flags & ENTER_EXT_ARG) {
                (0, _) => return Some(Self { completions: 0, mask: None, timeout: None }),
                (_, 0) => [argument, 0, 0],
                _ if size == 24 => In::<[usize; 3]>::decode(argument).get()?,
                _ => return None,
            };
            let (mask, timeout) = (In::decode(mask).get(), In::decode(timeout).get());
            (middle >> 32 == 0 && timeout.is_none_or(is_valid)).then_some(Self {
                completions: least,
                mask,
                timeout,
            })
        }
    }
}

/// `io_uring_enter`. `call` takes the descriptor, the count of requests and the flags, and does not wait.
pub fn enter(
    handle: &mut Handle,
    fd: i32,
    count: u32,
    flags: u32,
    wait: Option<RingWait>,
    call: impl Fn(i32, u32, u32) -> Reply,
) -> Reply {
    let id = match flags & ENTER_REGISTERED_RING {
        0 => Some(handle.endpoint(fd).ok_or(Forward)?),
        _ => None,
    };
    let is_readable =
        |&id: &EndpointId| handle.descriptors().ring(id).is_some_and(|ring| !ring.polls_devices());
    let (Some(id), Some(mut wait)) = (id.filter(is_readable), wait) else {
        handle.descriptors().note_ring_request(id);
        return Err(Forward);
    };
    let submitted =
        submit_to_ring(handle, id, count, |fd| call(fd, count, flags & !ENTER_EXT_ARG))?;
    let has = |handle: &mut Handle, count| {
        handle.descriptors().ring(id).is_none_or(|ring| ring.has_completions(count))
    };
    if submitted != count as usize || has(handle, wait.completions) {
        handle.turn(if submitted == 0 { Turn::Poll } else { Turn::Transfer });
        return Ok(submitted);
    }
    let until_complete = |handle: &mut Handle, timeout| {
        let block = block_on(id, Wait::Poll, READABLE, handle.deadline_in(timeout)).rechecked(true);
        let mut waker = await_endpoint(handle, id, &block);
        loop {
            // Some rings finish their requests only in this call.
            call(handle.descriptors().real(id), 0, ENTER_GETEVENTS)?;
            match waker {
                _ if has(handle, wait.completions) => return Ok(0),
                Some(Waker::Signal) => return interrupted(handle, false),
                Some(Waker::Deadline) => return Err(Failed(libc::ETIME)),
                Some(_) => waker = await_endpoint(handle, id, &block),
                None => {
                    waker = await_endpoint(handle, id, &Block { recheck: Recheck::Again, ..block })
                }
            }
        }
    };
    using(handle, id, |handle| {
        match under_mask(handle, wait.mask, |handle| {
            with_timeout(handle, &mut wait.timeout, until_complete)
        }) {
            // As in the kernel, the wait's failure is reported only if nothing else has happened.
            Err(stop) if submitted == 0 && !has(handle, 1) => Err(stop),
            _ => Ok(submitted),
        }
    })
}

/// Runs `submit`, and notes what the requests that it took do.
fn submit_to_ring(
    handle: &mut Handle,
    id: EndpointId,
    count: u32,
    submit: impl FnOnce(i32) -> Reply,
) -> Reply {
    let mut descriptors = handle.descriptors();
    let fd = descriptors.real(id);
    let ring = descriptors.ring(id).ok_or(Forward)?;
    let (requests, before): (List<Option<EpollControl>>, _) =
        (ring.queued(count).collect(), ring.completed());
    let submitted = submit(fd)?;
    let taken = requests.get(..submitted).unwrap_or(&requests);
    if ring.completed().wrapping_sub(before) as usize != taken.len()
        || taken.iter().any(Option::is_none)
    {
        descriptors.note_ring_request(Some(id));
    }
    // One that has failed leaves at worst a member too many, which can only hold the clock.
    for control in taken.iter().flatten() {
        if let Some((epoll, member)) =
            handle.endpoint(control.epoll).zip(handle.endpoint(control.fd))
        {
            handle.descriptors().note_control(epoll, control.operation, (member, control.fd), None);
        }
    }
    Ok(submitted)
}

/// `io_submit`.
pub fn submit(handle: &mut Handle, context: u64) -> Reply {
    handle.descriptors().note_context_request(context);
    Err(Forward)
}

/// `io_destroy`.
pub fn destroy(handle: &mut Handle, context: u64, call: Call) -> Reply {
    let reply = call.make();
    handle.descriptors().remove_context(context);
    reply
}

/// `io_getevents`. `call` takes how many events there are already, and does not wait.
pub fn get_events(
    handle: &mut Handle,
    context: u64,
    least: usize,
    timeout: In<Stamp>,
    call: impl Fn(usize) -> Reply,
) -> Reply {
    with_timeout(handle, &mut timeout.get(), |handle, timeout| {
        let mut done = call(0)?;
        if done >= least || timeout == 0 {
            handle.turn(if done == 0 { Turn::Poll } else { Turn::Transfer });
            return Ok(done);
        }
        handle.descriptors().note_context_request(context);
        let block = Block::new(Wait::Poll, Key::NONE, handle.deadline_in(timeout)).rechecked(true);
        let mut failure = None;
        loop {
            let waker = handle.block_until(&block, |_| {
                match call(done) {
                    Ok(more) => done += more,
                    Err(stop) => failure = Some(stop),
                }
                done >= least || failure.is_some()
            });
            match (waker, failure) {
                (_, Some(stop)) if done == 0 => return Err(stop),
                (Some(Waker::Signal), _) if done == 0 => return interrupted(handle, false),
                (None | Some(Waker::Signal | Waker::Deadline), _) => return Ok(done),
                _ => {}
            }
        }
    })
}
