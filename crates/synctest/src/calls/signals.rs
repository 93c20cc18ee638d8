//! Signals, as each thread would see them if the kernel ran it: signal(7).

use super::io::polling::{with_mask, with_timeout};
use super::{FORWARD, give, given, io::descriptors};
use crate::calls::waiting::interrupted;
use crate::engine::Handle;
use crate::engine::io::Kind;
use crate::event::{Wait, Waker};
use crate::model::{Block, Deadline, Id, Key, Stamp, State, Turn};
use crate::sys::actions::{self, Action, LAST_SIGNAL};
use crate::sys::arch::Args;
use crate::sys::kernel::signal_info;
use crate::sys::kernel::{self, error, raw, zeroed};
use libc::{EINVAL, siginfo_t};

/// `rt_sigprocmask`.
pub unsafe fn change_mask(engine: &mut Handle, &[how, set, old_set, size, ..]: &Args) -> isize {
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
        engine.signals().set_own_mask(new);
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
pub unsafe fn pending(engine: &mut Handle, set: usize) -> isize {
    let (signals, id, mut in_kernel) = (&engine.world.signals, engine.model.current, 0_u64);
    // SAFETY: both are signal sets.
    unsafe {
        raw!(SYS_rt_sigpending, &raw mut in_kernel, 8);
        give(set, (in_kernel | signals.pending_for(id)) & signals.threads[id].mask);
    }
    0
}

/// `rt_sigtimedwait`.
pub unsafe fn take(engine: &mut Handle, &[set, details, timeout, ..]: &Args) -> isize {
    // SAFETY: the arguments are null, or a signal set and a `timespec`.
    let (Some(set), mut timeout) = (unsafe { (given::<u64>(set), given(timeout)) }) else {
        return error(libc::EFAULT);
    };
    let id = engine.model.current;
    let attempt = |engine: &mut Handle| {
        let engine = &mut **engine;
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
            None if waker == Some(Waker::Signal) => {
                crate::calls::untyped(interrupted(engine, false))
            }
            None => error(libc::EAGAIN),
        }
    })
}

/// `rt_sigsuspend`, and `pause` if there is no mask.
pub unsafe fn suspend(engine: &mut Handle, mask: usize) -> isize {
    let wait = |engine: &mut Handle| {
        engine.block(&Block::new(Wait::Signal, Key::NONE, Deadline::NONE));
        crate::calls::untyped(interrupted(engine, false))
    };
    // SAFETY: the caller's promise.
    unsafe { with_mask(engine, mask, wait) }
}

/// `sigaltstack`. The kernel keeps the carrier's, and is told of this one only for a delivery.
pub unsafe fn alternate_stack(engine: &mut Handle, &[new, old, ..]: &Args) -> isize {
    let id = engine.model.current;
    let own = &mut engine.world.signals.threads[id].alternate_stack;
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

fn post(engine: &mut Handle, target: Option<Id>, info: siginfo_t) -> isize {
    if !(0..=LAST_SIGNAL).contains(&info.si_signo) {
        return error(EINVAL);
    }
    if info.si_signo != 0 && target.is_none_or(|id| engine.model.threads[id].state != State::Ended)
    {
        engine.world.descriptors.touch();
        let engine = &mut **engine;
        engine.world.signals.post(&mut engine.model, target, info);
    }
    0
}

pub fn send_to_thread(engine: &mut Handle, id: Id, signal: i32, code: i32, value: usize) -> isize {
    post(engine, Some(id), signal_info(signal, code, value))
}

/// `kill`, `tkill`, `tgkill` and their forms with details. Only signals to the bubble itself differ.
pub unsafe fn send(engine: &mut Handle, number: i64, &[a, b, c, d, ..]: &Args) -> isize {
    let own = kernel::process_id() as usize;
    let (process, thread, signal, details) = match number {
        libc::SYS_kill => (a, None, b, 0),
        libc::SYS_rt_sigqueueinfo => (a, None, b, c),
        libc::SYS_tkill => (own, Some(a), b, 0),
        libc::SYS_tgkill => (a, Some(b), c, 0),
        _ => (a, Some(b), c, d),
    };
    let target = thread.map(|thread| engine.threads().find_by_thread_id(thread as i32));
    if process as i32 != own as i32 || target == Some(None) {
        engine.world.outside.heard = true;
        return FORWARD;
    }
    let code = if thread.is_some() { libc::SI_TKILL } else { libc::SI_USER };
    // SAFETY: the details are null or a `siginfo_t`.
    let mut info = unsafe { given(details) }.unwrap_or_else(|| signal_info(0, code, 0));
    info.si_signo = signal as i32;
    post(engine, target.flatten(), info)
}

/// `signalfd4`.
pub unsafe fn create_reader(engine: &mut Handle, args: &Args) -> isize {
    engine.world.signals.note_reader();
    if args[0] as i32 == -1 {
        // SAFETY: the caller's promise.
        unsafe { descriptors::create(engine, libc::SYS_signalfd4, args, Kind::Listener) }
    } else {
        FORWARD
    }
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
    use crate::calls::number::{
        SYS_kill, SYS_pause, SYS_rt_sigaction, SYS_rt_sigpending, SYS_rt_sigprocmask,
        SYS_rt_sigqueueinfo, SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_rt_tgsigqueueinfo,
        SYS_sigaltstack, SYS_signalfd, SYS_signalfd4, SYS_tgkill, SYS_tkill,
    };
    use crate::sys::kernel::args;
    let [a, b, c, ..] = *args;
    // SAFETY: the caller's promise.
    let result = unsafe {
        match number {
            SYS_signalfd => create_reader(engine, &args!(a, b, c)),
            SYS_signalfd4 => create_reader(engine, args),
            SYS_rt_sigprocmask => change_mask(engine, args),
            SYS_rt_sigaction => change_action(args),
            SYS_rt_sigpending => pending(engine, a),
            SYS_rt_sigtimedwait => take(engine, args),
            SYS_rt_sigsuspend => suspend(engine, a),
            SYS_pause => suspend(engine, 0),
            SYS_sigaltstack => alternate_stack(engine, args),
            SYS_kill | SYS_tkill | SYS_tgkill | SYS_rt_sigqueueinfo | SYS_rt_tgsigqueueinfo => {
                send(engine, number, args)
            }

            _ => return None,
        }
    };
    Some(crate::calls::typed(result))
}
