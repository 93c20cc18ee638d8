//! Signals, as each thread would see them if the kernel ran it: signal(7).

use super::polling::{with_mask, with_timeout};
use super::{FORWARD, descriptors, give, given};
use crate::engine::Engine;
use crate::engine::world::{Kind, signal_info};
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Id, Key, Stamp, State, Turn};
use crate::sys::actions::{self, Action, LAST_SIGNAL};
use crate::sys::arch::Args;
use crate::sys::kernel::{self, error, raw, zeroed};
use libc::{EINVAL, siginfo_t};

/// `rt_sigprocmask`.
pub unsafe fn change_mask(engine: &mut Engine, &[how, set, old_set, size, ..]: &Args) -> isize {
    let own = &engine.world.signals.threads[engine.model.current];
    // What is blocked while a handler runs is left to the kernel, which `siglongjmp` talks to.
    let for_handlers =
        if own.handlers == 0 { 0 } else { kernel::swap_mask(None) & !engine.carrier.kernel_mask() };
    let old = own.mask;
    // SAFETY: both are null or signal sets, which start with the kernel's 64 bits.
    unsafe {
        let new = match (how as i32, given::<u64>(set)) {
            _ if size != 8 => return error(EINVAL),
            (_, None) => old,
            (libc::SIG_BLOCK, Some(set)) => old | set,
            (libc::SIG_UNBLOCK, Some(set)) => old & !set,
            (libc::SIG_SETMASK, Some(set)) => set,
            _ => return error(EINVAL),
        };
        engine.world.signals.set_mask(&engine.model, new);
        give(old_set, old | for_handlers);
    }
    0
}

/// `rt_sigaction`, whose structure is the handler, the flags, a restorer and the mask.
pub unsafe fn change_action(&[signal, new, old, ..]: &Args) -> isize {
    // SAFETY: both are null or that structure.
    unsafe {
        let new = given::<[u64; 4]>(new).map(|[handler, flags, _, mask]| Action {
            handler: handler as usize,
            flags: flags as i32,
            mask,
        });
        let Some(action) = actions::exchange(signal as i32, new) else { return error(EINVAL) };
        give(old, [action.handler as u64, action.flags as u32 as u64, 0, action.mask]);
    }
    0
}

/// `rt_sigpending`.
pub unsafe fn pending(engine: &mut Engine, set: usize) -> isize {
    let (signals, id, mut in_kernel) = (&engine.world.signals, engine.model.current, 0_u64);
    // SAFETY: both are signal sets.
    unsafe {
        raw!(SYS_rt_sigpending, &raw mut in_kernel, 8);
        give(set, (in_kernel | signals.pending_for(id)) & signals.threads[id].mask);
    }
    0
}

/// `rt_sigtimedwait`.
pub unsafe fn take(engine: &mut Engine, &[set, details, timeout, ..]: &Args) -> isize {
    // SAFETY: the arguments are null, or a signal set and a `timespec`.
    let (Some(set), mut timeout) = (unsafe { (given::<u64>(set), given(timeout)) }) else {
        return error(libc::EFAULT);
    };
    let id = engine.model.current;
    let attempt = |engine: &mut Engine| {
        engine.world.signals.collect(&mut engine.model);
        // SAFETY: the call fills the structure, which is plain data, and does not wait.
        engine.world.signals.take(id, set).or_else(|| unsafe {
            let (mut info, at_once): (siginfo_t, _) = (zeroed(), Stamp::default());
            (raw!(SYS_rt_sigtimedwait, &raw const set, &raw mut info, &raw const at_once, 8) > 0)
                .then_some(info)
        })
    };
    with_timeout(engine, &mut timeout, |engine, timeout| {
        let (mut found, mut waker) = (attempt(engine), None);
        if found.is_none() && timeout == 0 {
            engine.turn(Turn::Poll);
        } else if found.is_none() {
            let block =
                Block::new(Wait::Signal, Key::NONE, engine.deadline_in(timeout)).rechecked(true);
            engine.world.signals.threads[id].awaited = set;
            waker = engine.block_until(&block, |engine| {
                found = attempt(engine);
                found.is_some()
            });
            engine.world.signals.threads[id].awaited = 0;
            found = found.or_else(|| attempt(engine));
        }
        match found {
            Some(info) => {
                // SAFETY: the argument is null or a `siginfo_t`.
                unsafe { give(details, info) };
                info.si_signo as isize
            }
            None if waker == Some(Waker::Signal) => engine.interrupted(false),
            None => error(libc::EAGAIN),
        }
    })
}

/// `rt_sigsuspend`, and `pause` if there is no mask.
pub unsafe fn suspend(engine: &mut Engine, mask: usize) -> isize {
    let wait = |engine: &mut Engine| {
        engine.block(&Block::new(Wait::Signal, Key::NONE, Deadline::NONE));
        engine.interrupted(false)
    };
    // SAFETY: the caller's promise.
    unsafe { with_mask(engine, mask, wait) }
}

/// `sigaltstack`. The kernel keeps the carrier's, and is told of this one only for a delivery.
pub unsafe fn alternate_stack(engine: &mut Engine, &[new, old, ..]: &Args) -> isize {
    let own = &mut engine.world.signals.threads[engine.model.current].alternate_stack;
    let mut current = *own;
    let is_on_it =
        (&raw const current as usize).wrapping_sub(current.ss_sp as usize) < current.ss_size;
    current.ss_flags |= if is_on_it { libc::SS_ONSTACK } else { 0 };
    // SAFETY: both are null or a `stack_t`.
    unsafe {
        match given::<libc::stack_t>(new) {
            None => {}
            Some(_) if is_on_it => return error(libc::EPERM),
            Some(new) if new.ss_flags as u32 & 0x7FFF_FFFF > libc::SS_DISABLE as u32 => {
                return error(EINVAL);
            }
            Some(new) if new.ss_flags & libc::SS_DISABLE != 0 => {
                *own = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_size: 0, ..new }
            }
            Some(new) if new.ss_size < libc::MINSIGSTKSZ => return error(libc::ENOMEM),
            Some(new) => *own = new,
        }
        give(old, current);
    }
    0
}

fn post(engine: &mut Engine, target: Option<Id>, info: siginfo_t) -> isize {
    if !(0..=LAST_SIGNAL).contains(&info.si_signo) {
        return error(EINVAL);
    }
    if info.si_signo != 0 && target.is_none_or(|id| engine.model.threads[id].state != State::Ended)
    {
        engine.world.descriptors.touch();
        engine.world.signals.post(&mut engine.model, target, info);
    }
    0
}

pub fn send_to_thread(engine: &mut Engine, id: Id, signal: i32, code: i32, value: usize) -> isize {
    post(engine, Some(id), signal_info(signal, code, value))
}

/// `kill`, `tkill`, `tgkill` and their forms with details. Only signals to the bubble itself differ.
pub unsafe fn send(engine: &mut Engine, number: i64, &[a, b, c, d, ..]: &Args) -> isize {
    let own = kernel::process_id() as usize;
    let (process, thread, signal, details) = match number {
        libc::SYS_kill => (a, None, b, 0),
        libc::SYS_rt_sigqueueinfo => (a, None, b, c),
        libc::SYS_tkill => (own, Some(a), b, 0),
        libc::SYS_tgkill => (a, Some(b), c, 0),
        _ => (a, Some(b), c, d),
    };
    let target = thread.map(|thread| engine.find_by_thread_id(thread as i32));
    if process as i32 != own as i32 || target == Some(None) {
        engine.world.heard = true;
        return FORWARD;
    }
    let code = if thread.is_some() { libc::SI_TKILL } else { libc::SI_USER };
    // SAFETY: the details are null or a `siginfo_t`.
    let mut info = unsafe { given(details) }.unwrap_or_else(|| signal_info(0, code, 0));
    info.si_signo = signal as i32;
    post(engine, target.flatten(), info)
}

/// `signalfd4`.
pub unsafe fn create_reader(engine: &mut Engine, args: &Args) -> isize {
    engine.world.signals.note_reader();
    if args[0] as i32 == -1 {
        // SAFETY: the caller's promise.
        unsafe { descriptors::create(engine, libc::SYS_signalfd4, args, Kind::Listener) }
    } else {
        FORWARD
    }
}
