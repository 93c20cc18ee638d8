//! Starting, joining, cancelling and naming threads.

use super::deadline;
use crate::calls::Stop::{Failed, Forward, Restart};
use crate::calls::args::{In, Out};
use crate::calls::{Reply, Stop};
use crate::engine::Handle;
use crate::engine::carrier::waiters;
use crate::engine::life::spawn;
use crate::engine::running::holding;
use crate::engine::threads::{LONGEST_NAME, ShortName, Start};
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Deadline, Id, Key, ROOT, Stamp, Turn};
use crate::sys::attributes::Attributes;
use crate::sys::pthread::Pthread;
use libc::{EBUSY, EINVAL, clockid_t, pthread_t};

pub fn create(
    handle: &mut Handle,
    result: Out<pthread_t>,
    attributes: &Attributes,
    start: Start,
) -> Reply {
    match spawn(handle, attributes, start) {
        Ok(id) => result.put(handle.threads().pthread(id)),
        Err(errno) => return Err(Failed(errno)),
    }
    handle.offer_switch();
    Ok(0)
}

/// A thread that is not the bubble's is left to glibc.
fn find(handle: &mut Handle, pthread: Pthread) -> Result<Id, Stop> {
    handle.threads().find(pthread).ok_or(Forward)
}

pub fn join(
    handle: &mut Handle,
    pthread: Pthread,
    result: Out<usize>,
    clock: clockid_t,
    time: In<Stamp>,
) -> Reply {
    let deadline = deadline(handle, clock, time)?;
    join_by(handle, pthread, result, Some(deadline))
}

pub fn try_join(handle: &mut Handle, pthread: Pthread, result: Out<usize>) -> Reply {
    join_by(handle, pthread, result, None)
}

/// With no deadline it only tries.
fn join_by(
    handle: &mut Handle,
    pthread: Pthread,
    result: Out<usize>,
    deadline: Option<Deadline>,
) -> Reply {
    let (joined, waker) = match handle.threads().find(pthread) {
        Some(id) if id == handle.model().current => return Err(Failed(libc::EDEADLK)),
        Some(id) if handle.threads().is_detached(id) => return Err(Failed(EINVAL)),
        Some(id) => join_inside(handle, id, deadline),
        None => join_outside(handle, pthread, deadline),
    };
    match (joined, waker) {
        (Ok(value), _) => {
            result.put(value);
            Ok(0)
        }
        (Err(EBUSY), Some(Waker::Deadline)) => Err(Failed(libc::ETIMEDOUT)),
        (Err(EBUSY), Some(_)) => Err(Restart),
        (Err(errno), _) => {
            handle.turn(Turn::Poll);
            Err(Failed(errno))
        }
    }
}

/// The thread's result or an error number, and what ended the wait if there was one.
type Joined = (Result<usize, i32>, Option<Waker>);

fn join_inside(handle: &mut Handle, id: Id, deadline: Option<Deadline>) -> Joined {
    let waker = match deadline {
        Some(deadline) if !handle.threads().has_ended(id) => {
            let wait = Wait::Join(handle.model().threads[id].number);
            handle.block(&Block::new(wait, Key::end_of(id), deadline))
        }
        _ => None,
    };
    (handle.threads().join(id).ok_or(EBUSY), waker)
}

fn join_outside(handle: &mut Handle, pthread: Pthread, deadline: Option<Deadline>) -> Joined {
    let mut joined = Err(EBUSY);
    // SAFETY: the thread is joinable, and once it has been joined no further attempt is made.
    let mut is_over = || unsafe {
        waiters::announce_join(pthread.raw());
        joined = pthread.try_join();
        joined != Err(EBUSY)
    };
    let waker = match (is_over(), deadline) {
        (false, Some(deadline)) => holding(handle, Some(Hold::Helper), |handle| {
            let block = Block::new(Wait::Futex, Key::NONE, deadline).rechecked(true);
            handle.block_until(&block, |_| is_over())
        }),
        _ => None,
    };
    (joined, waker)
}

pub fn detach(handle: &mut Handle, pthread: Pthread) -> Reply {
    match find(handle, pthread)? {
        ROOT => return Err(Forward),
        id if handle.threads().is_detached(id) => return Err(Failed(EINVAL)),
        id => handle.threads().detach(id),
    }
    Ok(0)
}

/// Whether the thread is one of the bubble's that is detached. Its lender never is.
pub fn is_detached(handle: &mut Handle, pthread: Pthread) -> bool {
    find(handle, pthread).is_ok_and(|id| handle.threads().is_detached(id))
}

pub fn cancel(handle: &mut Handle, pthread: Pthread) -> Reply {
    let id = find(handle, pthread)?;
    handle.threads().cancel(id);
    Ok(0)
}

/// glibc is about to change the thread's affinity or scheduling, which it does through the lender.
pub fn before_setting(handle: &mut Handle, pthread: Pthread) -> Reply {
    let id = find(handle, pthread)?;
    handle.threads().note_own_settings(id);
    Err(Forward)
}

/// `whole` is the name that the program has cut down to `short`. The root's name is the carrier's.
pub fn set_name(handle: &mut Handle, pthread: Pthread, short: &[u8], whole: &[u8]) -> Reply {
    let id = find(handle, pthread)?;
    if id == ROOT || short.len() > LONGEST_NAME {
        return Err(Forward);
    }
    handle.threads().set_name(id, whole);
    Ok(0)
}

pub fn name_of(
    handle: &mut Handle,
    pthread: Pthread,
    result: Out<ShortName>,
    room: usize,
) -> Reply {
    let id = find(handle, pthread)?;
    if room > LONGEST_NAME { get_name(handle, id, result) } else { Err(Forward) }
}

pub fn get_name(handle: &mut Handle, id: Id, result: Out<ShortName>) -> Reply {
    result.put(handle.threads().short_name(id).ok_or(Forward)?);
    Ok(0)
}
