//! The commands of futex(2) that act on two words, and those for priority inheritance.

use super::{Futex, at_least_one, command, deadline, scale, wake};
use crate::calls::Reply;
use crate::calls::Stop::{Failed, Forward, Restart};
use crate::calls::args::{Arg, Call, In};
use crate::engine::Handle;
use crate::engine::running::{requeue_on, wait_on};
use crate::event::{Wait, Waker};
use crate::model::{Block, Scale, Stamp, Turn};
use crate::report::Cause;
use crate::sys::arch::Args;
use libc::{EAGAIN, EINVAL, FUTEX_CMP_REQUEUE, FUTEX_REQUEUE};
use std::sync::atomic::Ordering::SeqCst;

/// # Safety
/// The call is sound with these arguments, of which `futex` is the first.
#[cold]
pub unsafe fn dispatch(handle: &mut Handle, futex: Futex, args: &Args) -> Reply {
    let &[_, operation, most, fourth, second, operand] = args;
    // SAFETY: the caller's promise. Each is used only by the commands that take it so.
    let (second, timeout, call) = unsafe {
        (Futex::at(second, operation), In::decode(fourth), Call::new(libc::SYS_futex, *args))
    };
    match (command(operation), second) {
        (FUTEX_REQUEUE, Some(to)) => requeue(handle, [futex, to], [most, fourth], None),
        (FUTEX_CMP_REQUEUE, Some(to)) => {
            requeue(handle, [futex, to], [most, fourth], Some(operand as u32))
        }
        (libc::FUTEX_WAKE_OP, Some(second)) => {
            wake_and_operate(handle, call, [futex, second], [most, fourth], operand as u32)
        }
        (libc::FUTEX_LOCK_PI, _) => lock(handle, futex, timeout, Scale::Calendar),
        (libc::FUTEX_LOCK_PI2, _) => lock(handle, futex, timeout, scale(operation)),
        (libc::FUTEX_TRYLOCK_PI, _) => try_lock(handle, futex),
        (libc::FUTEX_UNLOCK_PI, _) => unlock(handle, futex, call),
        _ => Err(Forward),
    }
}

/// Wakes some waiters and moves others. Only the bubble's own can be moved, so the rest are woken,
/// which any waiter must allow for.
pub fn requeue(
    handle: &mut Handle,
    [from, to]: [Futex; 2],
    counts: [usize; 2],
    expected: Option<u32>,
) -> Reply {
    let [Ok(to_wake), Ok(to_move)] = counts.map(|count| u32::try_from(count as i32)) else {
        return Err(Failed(EINVAL));
    };
    if expected.is_some_and(|expected| from.word().load(SeqCst) != expected) {
        return Err(Failed(EAGAIN));
    }
    let wake = |handle: &mut Handle, most| if most == 0 { 0 } else { wake(handle, from, most, !0) };
    let woken = wake(handle, to_wake);
    let moved = requeue_on(handle, from.address, to.address, to_move);
    let count = woken + moved as usize + wake(handle, to_move - moved);
    handle.after_wake();
    Ok(count)
}

/// The real call changes the second word, and wakes the real threads.
fn wake_and_operate(
    handle: &mut Handle,
    call: Call,
    [first, second]: [Futex; 2],
    counts: [usize; 2],
    operand: u32,
) -> Reply {
    let order = (second.word().load(SeqCst) as i32).cmp(&((operand as i32) << 20 >> 20));
    let mut woken = call.make()? + wake(handle, first, at_least_one(counts[0]), !0);
    let holds = match (operand >> 24 & 15) as i32 {
        libc::FUTEX_OP_CMP_EQ => order.is_eq(),
        libc::FUTEX_OP_CMP_NE => order.is_ne(),
        libc::FUTEX_OP_CMP_LT => order.is_lt(),
        libc::FUTEX_OP_CMP_LE => order.is_le(),
        libc::FUTEX_OP_CMP_GT => order.is_gt(),
        _ => order.is_ge(),
    };
    if holds {
        woken += wake(handle, second, at_least_one(counts[1]), !0);
    }
    Ok(woken)
}

/// Takes the lock for the thread `own` if it is free.
fn take(futex: Futex, own: u32) -> Reply {
    match futex.word().compare_exchange(0, own, SeqCst, SeqCst) {
        Ok(_) => Ok(0),
        Err(word) if word & libc::FUTEX_TID_MASK == own => Err(Failed(libc::EDEADLK)),
        Err(_) => Err(Failed(EAGAIN)),
    }
}

/// Only the kernel can hand the lock to a waiter outside the bubble, and it does so only for the kernel
/// thread that the word names. That is the carrier if the root has the lock.
fn unlock(handle: &mut Handle, futex: Futex, call: Call) -> Reply {
    let own = handle.threads().own_thread_id() as u32;
    let Err(word) = futex.word().compare_exchange(own, 0, SeqCst, SeqCst) else { return Ok(0) };
    if word & libc::FUTEX_TID_MASK != own {
        return Err(Failed(libc::EPERM));
    }
    let reply = call.make();
    if reply == Err(Failed(libc::EPERM)) {
        handle.fail(Cause::NotAlone(handle.model().number(), "FUTEX_UNLOCK_PI"));
    }
    reply
}

fn try_lock(handle: &mut Handle, futex: Futex) -> Reply {
    take(futex, handle.threads().own_thread_id() as u32).inspect_err(|_| handle.turn(Turn::Poll))
}

/// The word never says that it has waiters, so its holder frees it with no call, and they recheck.
fn lock(handle: &mut Handle, futex: Futex, timeout: In<Stamp>, scale: Scale) -> Reply {
    let deadline = deadline(handle, timeout, Some(scale)).ok_or(Failed(EINVAL))?;
    let (own, mut reply) = (handle.threads().own_thread_id() as u32, Err(Failed(EAGAIN)));
    let block = Block::new(Wait::Futex, futex.key(), deadline).rechecked(true);
    let waker = wait_on(handle, &block, || {
        if reply == Err(Failed(EAGAIN)) {
            reply = take(futex, own);
        }
        reply == Err(Failed(EAGAIN))
    });
    match waker {
        _ if reply != Err(Failed(EAGAIN)) => reply,
        Some(Waker::Deadline) => Err(Failed(libc::ETIMEDOUT)),
        _ => Err(Restart),
    }
}
