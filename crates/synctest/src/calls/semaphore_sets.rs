//! System V's semaphores, between the processes of a bubble: semget(2), semop(2).

use super::Reply;
use super::Stop::{Failed, Forward};
use super::args::{Arg, Call, In};
use super::io::args::Array;
use super::waiting::{interrupted, is_valid};
use crate::engine::Handle;
use crate::engine::io::Inode;
use crate::event::{Wait, Waker};
use crate::heap::List;
use crate::model::{Block, Key, NEVER, Stamp, Turn};
use crate::sys::arch::Args;
use crate::sys::kernel::args;
use libc::{EAGAIN, IPC_NOWAIT, SYS_semget, SYS_semop, SYS_semtimedop, sembuf};

/// The kernel's default limit on the operations of one call.
const MOST_OPERATIONS: usize = 500;

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
#[allow(non_upper_case_globals)]
pub unsafe fn dispatch(handle: &mut Handle, number: i64, args: &Args) -> Option<Reply> {
    let &[a, b, c, d, ..] = args;
    // SAFETY: the caller's promise. To ask for a set with no flags only finds it.
    Some(unsafe {
        match number {
            SYS_semget => {
                get(handle, a as i32, Call::new(number, args!(a)), Call::new(number, *args))
            }
            SYS_semop | SYS_semtimedop if b != 0 && c as u32 as usize <= MOST_OPERATIONS => {
                let timeout = In::decode(if number == SYS_semop { 0 } else { d });
                let attempt =
                    |all: &[sembuf]| Call::new(SYS_semop, args!(a, all.as_ptr(), all.len())).make();
                operate(handle, a as i32, Array::new(b, c as u32 as usize), timeout, attempt)
            }
            _ => return None,
        }
    })
}

fn get(handle: &mut Handle, key: i32, find: Call, call: Call) -> Reply {
    let is_new = key == libc::IPC_PRIVATE || find.make().is_err();
    let set = call.make()?;
    if is_new {
        handle.files().note_change(Inode::of_semaphore_set(set as i32), true);
    }
    Ok(set)
}

/// A set that the bubble has not made is left to the kernel, and so is a call that may not wait.
fn operate(
    handle: &mut Handle,
    set: i32,
    operations: Array<sembuf>,
    timeout: In<Stamp>,
    attempt: impl Fn(&[sembuf]) -> Reply,
) -> Reply {
    let mut operations: List<sembuf> = (0..).map_while(|index| operations.get(index)).collect();
    if !handle.files().is_born_in_tree(Inode::of_semaphore_set(set))
        || operations.iter().any(|operation| i32::from(operation.sem_flg) & IPC_NOWAIT != 0)
        || timeout.get().is_some_and(|timeout| !is_valid(timeout))
    {
        return Err(Forward);
    }
    operations.iter_mut().for_each(|operation| operation.sem_flg |= IPC_NOWAIT as i16);
    let (mut reply, span) = (attempt(&operations), timeout.get().map_or(NEVER, Stamp::span));
    if reply != Err(Failed(EAGAIN)) || span == 0 {
        handle.turn(if reply.is_ok() { Turn::Transfer } else { Turn::Poll });
        return reply;
    }
    let block = Block::new(Wait::Semaphore, Key::NONE, handle.deadline_in(span)).rechecked(true);
    let waker = handle.block_until(&block, |_| {
        reply = attempt(&operations);
        reply != Err(Failed(EAGAIN))
    });
    match (waker, reply) {
        (Some(Waker::Signal), _) => interrupted(handle, false),
        (Some(_), _) => attempt(&operations),
        // The set has been removed during the wait.
        (None, Err(Failed(libc::EINVAL))) => Err(Failed(libc::EIDRM)),
        (None, reply) => reply,
    }
}
