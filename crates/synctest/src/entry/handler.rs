//! The one signal handler: traps, the watchdog's pokes, and the program's own signals.

use super::raw::by_number;
use crate::calls::{self, FORWARD, futex, in_bubble};
use crate::engine::world::DELIVERY;
use crate::engine::{
    Blocked, Carrier, Engine, LOCK_LIMIT, POKE_CODE, UNSEEN_LIMIT, enter, leave, leave_at_once,
    read_real_counter, with_engine,
};
use crate::report::Cause;
use crate::sys::actions::{self, Action, POKE, bit};
use crate::sys::arch::{INLINE_CALLS_NEED, Interrupted, SYSCALL_LENGTH};
use crate::sys::breakpoint::TRAP_PERF;
use crate::sys::kernel::{self, error};
use crate::sys::objects::Objects;
use crate::sys::patching::Memory;
use crate::sys::{tls, traps, vdso};
use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, siginfo_t, ucontext_t};

const SYS_USER_DISPATCH: i32 = 2;

/// # Safety
/// Only the kernel calls it.
pub unsafe extern "C-unwind" fn handle(
    signal: i32,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
) {
    Carrier::set_breakpoint_enabled(false);
    // SAFETY: the caller's promise.
    unsafe { sort_out(signal, info, context) };
    Carrier::set_breakpoint_enabled(true);
}

unsafe fn sort_out(signal: i32, info: *mut siginfo_t, context: *mut ucontext_t) {
    // SAFETY: the kernel passes both, and they are this handler's alone.
    let (details, mut interrupted) = unsafe { (&mut *info, Interrupted(&mut *context)) };
    let (errno, mask) = (kernel::errno(), Carrier::current().map(Carrier::kernel_mask));
    let is_ours = match (signal, details.si_code) {
        (SIGSYS, SYS_USER_DISPATCH) if mask.is_some() => {
            // SAFETY: for this signal, the seventh `int` is the call's number.
            inline_call(unsafe { *info.cast::<i32>().add(6) }, &mut interrupted)
        }
        (SIGSEGV, _) if traps::was_counter_trapped() && interrupted.is_counter_read(details) => {
            counter_read(&mut interrupted)
        }
        (SIGSEGV, POKE_CODE) => sample(&mut interrupted),
        (SIGTRAP, libc::TRAP_TRACE | TRAP_PERF)
            if mask.is_some() || !Action::of(signal).is_handled() =>
        {
            step(&mut interrupted)
        }
        (POKE, code) => {
            // The kernel merges a poke with the program's own signal of that number.
            poke(&mut interrupted);
            code == POKE_CODE
        }
        _ => false,
    };
    kernel::set_errno(errno);
    if !is_ours {
        // SAFETY: these are the kernel's arguments.
        unsafe { deliver(signal, info, context) };
    }
    // The return from a handler puts back the mask and the alternate stack of its start.
    let now = match (mask, Carrier::current()) {
        (Some(before), Some(carrier)) if carrier.kernel_mask() != before => carrier.kernel_mask(),
        (Some(_), None) => {
            // SAFETY: nothing is set.
            interrupted.0.uc_stack = unsafe { kernel::swap_alternate_stack(None) };
            kernel::swap_mask(None)
        }
        _ => return,
    };
    // SAFETY: a signal set starts with the kernel's 64 bits.
    unsafe { *(&raw mut interrupted.0.uc_sigmask).cast() = now };
}

/// Serves a thread of a bubble that took a detour where it would otherwise have met a trap.
#[cfg(target_arch = "aarch64")]
pub extern "C-unwind" fn detour(mut interrupted: Interrupted<'_>) {
    let errno = kernel::errno();
    match interrupted.is_at_syscall() {
        true => inline_call(interrupted.call_number(), &mut interrupted),
        false => counter_read(&mut interrupted),
    };
    kernel::set_errno(errno);
}

fn inline_call(number: i32, interrupted: &mut Interrupted<'_>) -> bool {
    // SAFETY: the program has made this call, and answers for its arguments.
    *interrupted.result() = match unsafe { by_number(number.into(), &interrupted.args()) } {
        -1 => error(kernel::errno()),
        result => result,
    } as i64;
    true
}

/// A trap costs a hundred times the read, so its function is replaced where that can be done. This
/// is its first trap in a process that has only the bubble, so no thread is in the middle of it.
fn take_shortcut(interrupted: &Interrupted<'_>) -> bool {
    extern "C" fn read() -> u64 {
        with_engine(Engine::read_counter).unwrap_or_else(crate::sys::arch::read_counter)
    }
    interrupted
        .counter_shortcut(read)
        .and_then(|code| Memory::open()?.write(interrupted.pc(), &code))
        .is_some()
}

fn counter_read(interrupted: &mut Interrupted<'_>) -> bool {
    if tls::slots().bubble == 0 {
        traps::release_counter();
        return true;
    }
    if with_engine(|engine| !engine.world.sharing.is_shared && take_shortcut(interrupted))
        == Some(true)
    {
        return true;
    }
    let objects = Objects::get();
    let ticks = with_engine(|engine| {
        engine.stop_probing(interrupted);
        if objects.vdso_code.contains(&interrupted.pc()) && vdso::was_refused() {
            let (what, needs) =
                ("a direct call of the vDSO's clock", "write access to /proc/self/mem");
            engine.fail(Cause::Unsupported { thread: engine.model.number(), what, needs });
        }
        if objects.is_system_code(interrupted.pc()) {
            read_real_counter()
        } else {
            engine.read_counter()
        }
    });
    interrupted.finish_counter_read(ticks.unwrap_or_else(read_real_counter));
    true
}

/// Enters the engine from the middle of the program's code. Returns false if the gate is closed.
fn interrupt(
    interrupted: &mut Interrupted<'_>,
    action: fn(&mut Engine, &mut Interrupted<'_>),
) -> bool {
    let Some(engine) = enter() else { return false };
    if Objects::get().is_system_code(interrupted.pc()) {
        action(engine, interrupted);
        leave_at_once(engine);
    } else {
        actions::allow_pokes();
        action(engine, interrupted);
        leave(engine);
    }
    true
}

/// On the alternate stack, where nothing may switch threads.
fn sample(interrupted: &mut Interrupted<'_>) -> bool {
    if let Some(carrier) = Carrier::current()
        && carrier.take_poke().is_some()
        && !undo_interruption(carrier, interrupted)
        && !carrier.is_alternate_stack(interrupted.stack_pointer())
        && let Some(engine) = enter()
    {
        engine.look(interrupted);
        leave_at_once(engine);
    }
    true
}

fn step(interrupted: &mut Interrupted<'_>) -> bool {
    if !interrupt(interrupted, Engine::look) {
        // It has stepped into the engine, so it makes calls after all.
        interrupted.set_stepping(false);
    }

    true
}

fn poke(interrupted: &mut Interrupted<'_>) {
    let Some(carrier) = Carrier::current() else { return };
    match carrier.take_poke() {
        Some(None) if undo_interruption(carrier, interrupted) => {}
        Some(Some(blocked)) => take_over(&blocked, interrupted),
        Some(None) if !interrupt(interrupted, Engine::poked) => carrier.miss_poke(),
        Some(None) => {}
        // A sample has found a spin, and sent this one itself.
        None => _ = interrupt(interrupted, Engine::follow_sample),
    }
}

/// The watchdog found the thread running, but it has since blocked in a call that the signal has
/// made fail. Returns whether that call will be made again.
fn undo_interruption(carrier: &Carrier, interrupted: &mut Interrupted<'_>) -> bool {
    let (number, args) = carrier.forwarded.get();
    let has_failed = interrupted.is_past_syscall()
        && *interrupted.result() == error(libc::EINTR) as i64
        && interrupted.args()[1..] == args[1..];
    if has_failed {
        interrupted.repeat_call(interrupted.pc(), number, &args);
    }
    has_failed
}

/// Makes a call that blocked out of sight again, this time in the bubble.
fn take_over(blocked: &Blocked, interrupted: &mut Interrupted<'_>) {
    let &Blocked { number, ref args, pc, waited } = blocked;
    let will_restart = interrupted.pc() == pc - SYSCALL_LENGTH;
    let has_failed = interrupted.pc() == pc && *interrupted.result() == error(libc::EINTR) as i64;
    if !(will_restart || has_failed) || interrupted.args()[1..] != args[1..] {
        Carrier::current().map(|carrier| undo_interruption(carrier, interrupted));
        return;
    }
    // SAFETY: the program has made this call, and answers for its arguments.
    let result = in_bubble(false, |engine| unsafe {
        let thread = engine.model.number();
        if !engine.carrier.traps_calls()
            && !Objects::get().is_system_code(pc)
            && !*traps::UNDER_VALGRIND
        {
            engine.fail(Cause::Unsupported {
                thread,
                what: "an inline system call",
                needs: INLINE_CALLS_NEED,
            });
        }
        if !tls::slots().traps_counter {
            tls::slots().traps_counter = traps::trap_counter();
        }
        actions::allow_pokes();
        engine.world.forget_closed_sockets();
        let result = match number {
            libc::SYS_futex => futex::take_over(engine, args),
            libc::SYS_openat => calls::open_fifo(engine, args),
            _ => calls::dispatch(engine, number, args),
        };
        if result == FORWARD && (engine.sit_out_unseen_call(pc) || waited >= UNSEEN_LIMIT) {
            engine.fail(Cause::UnseenCall(thread, name_of(number)));
        }
        result
    });
    if let (FORWARD, libc::SYS_futex, LOCK_LIMIT.., Some(carrier)) =
        (result, number, waited, Carrier::current())
    {
        crate::engine::give_up(carrier);
    }
    if result == FORWARD {
        Carrier::current().into_iter().for_each(|carrier| carrier.forwarded.set((number, *args)));
        interrupted.repeat_call(pc, number, args);
    } else {
        interrupted.set_pc(pc);
        *interrupted.result() = result as i64;
    }
}

fn name_of(number: i64) -> String {
    macro_rules! names {
        ($($name:ident)*) => { [$((libc::$name, &stringify!($name)[4..])),*] };
    }
    let names = names!(SYS_io_uring_enter SYS_io_getevents  SYS_msgrcv SYS_msgsnd SYS_semop SYS_semtimedop
         SYS_ioctl SYS_read SYS_write SYS_openat  SYS_clock_nanosleep);
    names
        .iter()
        .find(|&&(known, _)| known == number)
        .map_or_else(|| format!("system call {number}"), |&(_, name)| name.into())
}

/// Runs the program's handler if the signal is for the thread that is running, and otherwise
/// leaves it for the thread that it is for.
unsafe fn deliver(signal: i32, info: *mut siginfo_t, context: *mut ucontext_t) {
    // SAFETY: the caller's promise.
    let (details, act) = unsafe { (&mut *info, || actions::act(signal, info, context)) };
    let is_fault = details.si_code > 0
        && matches!(signal, SIGSEGV | SIGBUS | SIGFPE | SIGILL | SIGTRAP | SIGSYS);
    let Some(carrier) = Carrier::current().filter(|_| !is_fault) else { return act() };
    let Some(engine) = enter() else {
        carrier.caught.push(details);
        return carrier.call_attention();
    };
    let (signals, id) = (&mut engine.world.signals, engine.model.current);
    let mask = signals.threads[id].mask;
    if details.si_errno != DELIVERY || mask & bit(signal) != 0 {
        signals.route(&mut engine.model, *details);
        match signals.take_if_receiver(id, signal) {
            Some(own) => *details = own,
            None => return leave(engine),
        }
    }
    details.si_errno = 0;
    signals.threads[id].handlers += 1;
    leave(engine);
    act();
    with_engine(|engine| {
        engine.world.signals.threads[id].handlers -= 1;
        engine.world.signals.set_mask(&engine.model, mask);
    });
}
