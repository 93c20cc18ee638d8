//! Signals, as each thread would see them if the kernel ran it: signal(7).

use super::Reply;
use super::Stop::{self, Failed, Forward, Restart};
use super::args::{Arg, Call, In, Out, decode};
use super::io::descriptors;
use super::waiting::is_valid;
use crate::engine::io::Kind;
use crate::engine::life::descendants;
use crate::engine::{Handle, orphans};
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Id, Key, NEVER, Stamp, Turn};
use crate::sys::actions::{self, Action, KernelAction, LAST_SIGNAL};
use crate::sys::arch::Args;
use crate::sys::children;
use crate::sys::kernel::{self, args, signal_info};
use crate::sys::signals::{NO_ALTERNATE_STACK, SS_AUTODISARM};
use libc::{EFAULT, EINTR, EINVAL, siginfo_t, stack_t};

/// The size of the kernel's signal set, which each call is told.
pub const SET_SIZE: usize = size_of::<u64>();

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
#[allow(non_upper_case_globals)]
pub unsafe fn dispatch(handle: &mut Handle, number: i64, args: &Args) -> Option<Reply> {
    use super::number::{
        SYS_kill, SYS_pause, SYS_rt_sigaction, SYS_rt_sigpending, SYS_rt_sigprocmask,
        SYS_rt_sigqueueinfo, SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_rt_tgsigqueueinfo,
        SYS_sigaltstack, SYS_signalfd, SYS_signalfd4, SYS_tgkill, SYS_tkill,
    };
    let &[a, b, c, d, ..] = args;
    // SAFETY: the caller's promise, and each handler takes the types of its call.
    Some(unsafe {
        let call = Call::new(number, *args);
        match number {
            SYS_rt_sigprocmask => decode!(change_mask(handle, a, b, c, d)),
            SYS_rt_sigaction => decode!(change_action(handle, a, b, c, d)),
            SYS_rt_sigpending => decode!(pending(handle, a)),
            SYS_rt_sigtimedwait => decode!(accept(handle, a, b, c)),
            SYS_rt_sigsuspend => decode!(suspend(handle, a)),
            SYS_pause => pause(handle),
            SYS_sigaltstack => decode!(alternate_stack(handle, a, b)),
            SYS_kill => to_process(handle, a as i32, b as i32, In::decode(0), call),
            SYS_rt_sigqueueinfo => to_process(handle, a as i32, b as i32, In::decode(c), call),
            SYS_tkill => {
                let ids = [kernel::process_id(), a as i32];
                to_thread_id(handle, ids, b as i32, In::decode(0), call)
            }
            SYS_tgkill | SYS_rt_tgsigqueueinfo => {
                let details = In::decode(if number == SYS_tgkill { 0 } else { d });
                to_thread_id(handle, [a as i32, b as i32], c as i32, details, call)
            }
            libc::SYS_pidfd_send_signal => match children::of_pidfd(a as i32) {
                Some(process @ 1..) => send_to_other(handle, process, b as i32, call),
                _ => Err(Forward),
            },
            SYS_signalfd | SYS_signalfd4 => {
                decode!(note_reader(handle, b));
                let args = args!(a, b, c, if number == SYS_signalfd { 0 } else { d });
                match a as i32 {
                    -1 => {
                        descriptors::create(handle, Call::new(SYS_signalfd4, args), Kind::Listener)
                    }
                    _ => Err(Forward),
                }
            }
            _ => return None,
        }
    })
}

/// What a call gives when a signal has ended its wait. As signal(7) has it, only some calls
/// restart after a handler with `SA_RESTART`, and none with a timeout.
#[cold]
pub fn interruption(handle: &mut Handle, may_restart: bool) -> Stop {
    let fails = !handle.is_evicting() && handle.signals().fails_call(may_restart);
    if fails { Failed(EINTR) } else { Restart }
}

/// Runs `wait` with the thread's mask replaced, if one is given. A signal that ends the wait is
/// handled before the old mask comes back.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn under_mask(
    handle: &mut Handle,
    mask: Option<u64>,
    wait: impl FnOnce(&mut Handle) -> Reply,
) -> Reply {
    let mut old = None;
    if let Some(mask) = mask {
        old = Some(handle.signals().mask());
        handle.signals().set_own_mask(mask);
    }
    let reply = wait(handle);
    match (old, reply) {
        (None, _) => {}
        (Some(old), Err(Failed(EINTR))) => handle.signals().set_own_mask_after_handlers(old),
        (Some(old), _) => handle.signals().set_own_mask(old),
    }
    reply
}

/// `rt_sigprocmask`.
fn change_mask(handle: &mut Handle, how: i32, set: In<u64>, old: Out<u64>, size: usize) -> Reply {
    let before = handle.signals().mask();
    let mask = match (how, set.get()) {
        _ if size != SET_SIZE => return Err(Failed(EINVAL)),
        (_, None) => before,
        (libc::SIG_BLOCK, Some(set)) => before | set,
        (libc::SIG_UNBLOCK, Some(set)) => before & !set,
        (libc::SIG_SETMASK, Some(set)) => set,
        _ => return Err(Failed(EINVAL)),
    };
    handle.signals().set_own_mask(mask);
    old.put(before);
    Ok(0)
}

/// `rt_sigaction`.
fn change_action(
    handle: &mut Handle,
    signal: i32,
    new: In<KernelAction>,
    old: Out<KernelAction>,
    size: usize,
) -> Reply {
    if size != SET_SIZE {
        return Err(Failed(EINVAL));
    }
    let new = new.get().map(Action::from);
    // SAFETY: the program answers for the handler that it has passed.
    old.put(unsafe { actions::exchange(signal, new) }.ok_or(Failed(EINVAL))?.into());
    if new.is_some_and(|new| new.ignores(signal)) {
        handle.signals().discard(signal);
    }
    Ok(0)
}

/// `rt_sigpending`.
fn pending(handle: &mut Handle, set: Out<u64>) -> Reply {
    if set.is_null() {
        return Err(Failed(EFAULT));
    }
    set.put(handle.signals().blocked_and_pending());
    Ok(0)
}

/// `rt_sigtimedwait`.
fn accept(handle: &mut Handle, set: In<u64>, details: Out<siginfo_t>, limit: In<Stamp>) -> Reply {
    let set = set.get().ok_or(Failed(EFAULT))?;
    let timeout = match limit.get() {
        None => NEVER,
        Some(limit) if is_valid(limit) => limit.span(),
        Some(_) => return Err(Failed(EINVAL)),
    };
    let (mut found, mut waker) = (handle.signals().accept(set), None);
    if found.is_none() && timeout == 0 {
        handle.turn(Turn::Poll);
    } else if found.is_none() {
        let block = Block::new(Wait::Signal, Key::NONE, handle.deadline_in(timeout));
        handle.signals().set_awaited(set);
        waker = handle.block_until(&block.rechecked(true), |handle| {
            found = handle.signals().accept(set);
            found.is_some()
        });
        handle.signals().set_awaited(0);
        found = found.or_else(|| handle.signals().accept(set));
    }
    match found {
        Some(info) => {
            details.put(info);
            Ok(info.si_signo as usize)
        }
        None if waker == Some(Waker::Signal) => Err(interruption(handle, false)),
        None => Err(Failed(libc::EAGAIN)),
    }
}

fn pause(handle: &mut Handle) -> Reply {
    handle.block(&Block::new(Wait::Signal, Key::NONE, Deadline::NONE));
    Err(interruption(handle, false))
}

/// `rt_sigsuspend`.
fn suspend(handle: &mut Handle, mask: In<u64>) -> Reply {
    under_mask(handle, Some(mask.get().ok_or(Failed(EFAULT))?), pause)
}

/// `sigaltstack`.
fn alternate_stack(handle: &mut Handle, new: In<stack_t>, old: Out<stack_t>) -> Reply {
    let mut before = handle.signals().alternate_stack();
    let is_on_it =
        (&raw const before as usize).wrapping_sub(before.ss_sp as usize) < before.ss_size;
    let stack = match new.get() {
        None => before,
        Some(_) if is_on_it => return Err(Failed(libc::EPERM)),
        Some(new) if new.ss_flags & !SS_AUTODISARM > libc::SS_DISABLE => {
            return Err(Failed(EINVAL));
        }
        Some(stack_t { ss_flags, .. }) if ss_flags & libc::SS_DISABLE != 0 => {
            stack_t { ss_flags, ..NO_ALTERNATE_STACK }
        }
        Some(new) if new.ss_size < libc::MINSIGSTKSZ => return Err(Failed(libc::ENOMEM)),
        Some(new) => new,
    };
    // SAFETY: the program answers for the stack that it has passed.
    unsafe { handle.signals().set_alternate_stack(stack) };
    before.ss_flags |= if is_on_it { libc::SS_ONSTACK } else { 0 };
    old.put(before);
    Ok(0)
}

/// Sends a signal to a thread of the bubble, or to the first that takes it.
pub fn send(handle: &mut Handle, target: Option<Id>, info: siginfo_t) -> Reply {
    match info.si_signo {
        0 => {}
        signal @ 1..=LAST_SIGNAL => {
            descendants::signalling_self(handle, signal, |handle| {
                handle.signals().send(target, info)
            });
        }
        _ => return Err(Failed(EINVAL)),
    }
    Ok(0)
}

/// The details that the program gave, or else those that the kernel would fill in.
fn details_of(signal: i32, code: i32, given: In<siginfo_t>) -> siginfo_t {
    let mut info = given.get().unwrap_or_else(|| signal_info(signal, code, 0));
    info.si_signo = signal;
    info
}

/// The kernel sends a signal to other processes. One that is outside may answer.
fn send_to_other(handle: &mut Handle, target: i32, signal: i32, call: Call) -> Reply {
    // A daemon that has exited must be gone for a program that asks after it.
    orphans::reap_exited();
    handle.outside().note_contact();
    if !(1..=LAST_SIGNAL).contains(&signal) {
        // To ask whether a process is still there is to poll it.
        handle.turn(Turn::Poll);
        return Err(Forward);
    }
    descendants::signalling(handle, target, signal, || call.make())
}

/// `kill` and `rt_sigqueueinfo`.
fn to_process(
    handle: &mut Handle,
    process: i32,
    signal: i32,
    details: In<siginfo_t>,
    call: Call,
) -> Reply {
    if process != kernel::process_id() {
        return send_to_other(handle, process, signal, call);
    }
    send(handle, None, details_of(signal, libc::SI_USER, details))
}

/// `tkill`, `tgkill` and `rt_tgsigqueueinfo`.
fn to_thread_id(
    handle: &mut Handle,
    [process, thread_id]: [i32; 2],
    signal: i32,
    details: In<siginfo_t>,
    call: Call,
) -> Reply {
    match handle.threads().find_by_thread_id(thread_id) {
        Some(id) if process == kernel::process_id() => {
            send(handle, Some(id), details_of(signal, libc::SI_TKILL, details))
        }
        _ if process == kernel::process_id() => {
            handle.outside().note_contact();
            Err(Forward)
        }
        _ => send_to_other(handle, process, signal, call),
    }
}

/// The part of `signalfd4` that is about signals.
fn note_reader(handle: &mut Handle, set: In<u64>) {
    handle.signals().note_reader(set.get().unwrap_or(0));
}
