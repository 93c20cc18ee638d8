//! Joining, cancelling and naming threads.

use super::Limit;
use crate::calls::{FORWARD, RESTART, give};
use crate::engine::life::spawn;
use crate::engine::running::holding;
use crate::engine::{Handle, carrier::waiters, threads::Routine};
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Id, Key, ROOT, State, Turn};
use crate::sys::arch::{Args, syscall};
use crate::sys::next::next;
use libc::{EBUSY, EINVAL, ETIMEDOUT, pthread_t};
use std::ffi::CStr;

/// The kernel's limit on a thread's name.
pub const LONGEST_NAME: usize = 15;

/// # Safety
/// The arguments are those of `pthread_create`.
pub unsafe fn create(
    engine: &mut Handle,
    handle: usize,
    attributes: usize,
    routine: Routine,
    argument: usize,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        match spawn(engine, attributes as *const _, routine, argument) {
            Ok(id) => give(handle, engine.threads[id].handle),
            Err(errno) => return errno as isize,
        }
    }
    engine.offer_switch();
    0
}

/// With no limit at all it only tries.
///
/// # Safety
/// The arguments are those of `pthread_clockjoin_np`.
pub unsafe fn join(
    engine: &mut Handle,
    handle: pthread_t,
    result: usize,
    limit: Option<Limit>,
) -> isize {
    // SAFETY: the caller's promise.
    let (target, deadline) =
        unsafe { (engine.threads().find(handle), limit.unwrap_or(Limit::NONE).deadline(engine)) };
    let Some(deadline) = deadline else { return EINVAL as isize };
    let mut outcome = EBUSY;
    let waker = match target {
        Some(id) if id == engine.model.current => return libc::EDEADLK as isize,
        Some(id) if engine.threads[id].is_detached => return EINVAL as isize,
        Some(id) => {
            let block =
                Block::new(Wait::Join(engine.model.threads[id].number), Key::end_of(id), deadline);
            let has_ended = |engine: &Handle| engine.model.threads[id].state == State::Ended;
            let waker =
                if has_ended(engine) || limit.is_none() { None } else { engine.block(&block) };
            if has_ended(engine) {
                // SAFETY: the caller's promise.
                unsafe { give(result, engine.threads[id].result) };
                outcome = detach_thread(engine, id) as i32;
            }
            waker
        }
        None => {
            // SAFETY: the caller's promise.
            let mut attempt = || unsafe {
                waiters::claim(handle);
                outcome = next!(pthread_tryjoin_np(handle, result) -> i32);
                outcome != EBUSY
            };
            let block = Block::new(Wait::Futex, Key::NONE, deadline).rechecked(true);
            let must_wait = !attempt() && limit.is_some();
            must_wait
                .then(|| {
                    holding(engine, Some(Hold::Helper), |engine| {
                        engine.block_until(&block, |_| attempt())
                    })
                })
                .flatten()
        }
    };
    match waker {
        _ if outcome != EBUSY => outcome as isize,
        Some(Waker::Deadline) => ETIMEDOUT as isize,
        Some(_) => RESTART,
        None => {
            engine.turn(Turn::Poll);
            EBUSY as isize
        }
    }
}

fn detach_thread(engine: &mut Handle, id: Id) -> isize {
    if std::mem::replace(&mut engine.threads[id].is_detached, true) {
        return EINVAL as isize;
    }
    if engine.model.threads[id].state == State::Ended {
        engine.threads().reap(id);
    }
    0
}

/// # Safety
/// The handle is of a thread that is alive or joinable.
pub unsafe fn detach(engine: &mut Handle, handle: pthread_t) -> isize {
    // SAFETY: the caller's promise.
    unsafe { engine.threads().find(handle) }
        .filter(|&id| id != ROOT)
        .map_or(FORWARD, |id| detach_thread(engine, id))
}

/// # Safety
/// The handle is of a thread that is alive or joinable.
pub unsafe fn cancel(engine: &mut Handle, handle: pthread_t) -> isize {
    // SAFETY: the caller's promise.
    let Some(id) = (unsafe { engine.threads().find(handle) }) else { return FORWARD };
    let (state, wait) = (engine.model.threads[id].state, engine.model.threads[id].wait);
    if state != State::Ended && !std::mem::replace(&mut engine.threads[id].is_cancelled, true) {
        engine.threads.cancellations += 1;
        engine.carrier.call_attention();
        if engine.threads.is_cancelling(id, wait) {
            engine.model.interrupt(id, Waker::Signal);
        }
    }
    0
}

/// `name` is the whole of a name that the kernel would cut short.
pub fn set_name(engine: &mut Handle, id: Id, name: &[u8]) {
    let thread = &mut engine.threads[id];
    (thread.name, thread.short_name) = (name.iter().copied().collect(), [0; _]);
    thread.short_name[..LONGEST_NAME].iter_mut().zip(name).for_each(|(to, from)| *to = *from);
}

/// # Safety
/// `buffer` has room for 16 bytes.
pub unsafe fn get_name(engine: &Handle, id: Id, buffer: usize) -> isize {
    let short = engine.threads[id].short_name;
    if short[0] == 0 {
        return FORWARD;
    }
    // SAFETY: the caller's promise.
    unsafe { give(buffer, short) };
    0
}

/// `prctl`, for the calling thread's name. The root's is the carrier's too.
pub(in crate::calls) unsafe fn control(engine: &mut Handle, &[option, name, ..]: &Args) -> isize {
    let id = engine.model.current;
    // SAFETY: the argument is a string, or room for one.
    unsafe {
        match option as i32 {
            _ if id == ROOT || name == 0 => FORWARD,
            libc::PR_GET_NAME => get_name(engine, id, name),
            libc::PR_SET_NAME => {
                set_name(engine, id, CStr::from_ptr(name as *const _).to_bytes());
                0
            }
            _ => FORWARD,
        }
    }
}

/// A call on a thread's affinity or priority, which names the thread in argument `place`. A thread's
/// own are kept by its lender, so that they do not apply to the carrier.
pub(in crate::calls) unsafe fn on_lender(
    engine: &mut Handle,
    number: i64,
    args: &Args,
    place: usize,
) -> isize {
    let id = engine.model.current;
    let (thread, mut args) = (&mut engine.threads[id], *args);
    if args[place] as i32 != 0 && args[place] as i32 != thread.thread_id {
        return FORWARD;
    }
    args[place] = thread.thread_id as usize;
    if matches!(number, libc::SYS_sched_setaffinity | libc::SYS_setpriority) {
        thread.reusable = None;
    }
    // SAFETY: the caller's promise.
    unsafe { syscall(number, &args) }
}

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
#[allow(non_upper_case_globals, unused_variables)]
pub unsafe fn dispatch(
    engine: &mut Handle,
    number: i64,
    args: &Args,
) -> Option<crate::calls::Reply> {
    use crate::calls::number::*;
    let [a, b, c, ..] = *args;
    // SAFETY: the caller's promise.
    let result = unsafe {
        match number {
            // As on a kernel before 5.16, so that the caller falls back on `futex`.
            SYS_futex_waitv => -ENOSYS as isize,

            SYS_gettid => engine.threads[engine.model.current].thread_id as isize,
            SYS_prctl => control(engine, args),
            SYS_sched_setaffinity | SYS_sched_getaffinity => on_lender(engine, number, args, 0),
            SYS_setpriority | SYS_getpriority if a as u32 == PRIO_PROCESS => {
                on_lender(engine, number, args, 1)
            }
            _ => return None,
        }
    };
    Some(crate::calls::typed(result))
}
