//! The program's signal actions, kept behind synctest's one handler.
//!
//! From the first bubble on, the kernel calls that handler for every signal that the program
//! handles, and for the reserved ones. The program still reads back what it set.

use super::kernel::zeroed;
use super::next::next;
use libc::{SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN};
use libc::{SIGSEGV, SIGSYS, SIGTRAP, sigaction, siginfo_t, ucontext_t};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize, Ordering::SeqCst};

/// How the watchdog interrupts a carrier. Debuggers pass it on without stopping.
pub const POKE: i32 = libc::SIGURG;
/// The signals that a carrier never blocks.
pub const RESERVED: u64 = bit(SIGSYS) | bit(SIGSEGV) | bit(SIGTRAP) | bit(POKE);
pub const LAST_SIGNAL: i32 = 64;

pub type Handler = unsafe extern "C-unwind" fn(i32, *mut siginfo_t, *mut ucontext_t);

/// A signal's place in a kernel signal set.
pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

#[derive(Clone, Copy)]
pub struct Action {
    pub handler: usize,
    pub flags: i32,
    pub mask: u64,
}

struct Stored(AtomicUsize, AtomicI32, AtomicU64);

static OURS: AtomicUsize = AtomicUsize::new(0);
static INSTALLED: AtomicBool = AtomicBool::new(false);
static ACTIONS: [Stored; LAST_SIGNAL as usize + 1] =
    [const { Stored(AtomicUsize::new(0), AtomicI32::new(0), AtomicU64::new(0)) }; _];

impl Action {
    pub fn of(signal: i32) -> Self {
        let Stored(handler, flags, mask) = &ACTIONS[signal as usize];
        Self { handler: handler.load(SeqCst), flags: flags.load(SeqCst), mask: mask.load(SeqCst) }
    }

    pub fn is_handled(self) -> bool {
        self.handler != SIG_DFL && self.handler != SIG_IGN
    }

    fn store(self, signal: i32) {
        let Stored(handler, flags, mask) = &ACTIONS[signal as usize];
        flags.store(self.flags, SeqCst);
        mask.store(self.mask, SeqCst);
        handler.store(self.handler, SeqCst);
    }

    pub fn from_c(action: &sigaction) -> Self {
        // SAFETY: a `sigset_t` starts with the kernel's 64 bits.
        let mask = unsafe { *(&raw const action.sa_mask).cast() };
        Self { handler: action.sa_sigaction, flags: action.sa_flags, mask }
    }

    pub fn to_c(self) -> sigaction {
        // SAFETY: the structure is plain data, and its set starts with the kernel's 64 bits.
        unsafe {
            let mut action: sigaction = zeroed();
            (action.sa_sigaction, action.sa_flags) = (self.handler, self.flags);
            *(&raw mut action.sa_mask).cast() = self.mask;
            action
        }
    }

    /// What the kernel is told when the program asks for this.
    fn wrapped(self, signal: i32) -> Self {
        let handler = OURS.load(SeqCst);
        if RESERVED & bit(signal) != 0 {
            // A handler that switches threads must stay on its own thread's stack.
            // The one for a stack overflow cannot, so nothing may make it switch.
            let stack = if signal == SIGSEGV { SA_ONSTACK } else { 0 };
            // A poke inside a handler could not tell what that handler has interrupted.
            let mask = if signal == SIGSYS { 0 } else { bit(POKE) };
            Self { handler, flags: SA_SIGINFO | SA_NODEFER | SA_RESTART | stack, mask }
        } else if self.is_handled() {
            Self {
                handler,
                flags: self.flags & !SA_RESETHAND | SA_SIGINFO,
                mask: self.mask & !RESERVED,
            }
        } else {
            self
        }
    }
}

/// Tells the kernel, and returns what it had. Fails with `errno` set.
fn exchange_in_kernel(signal: i32, new: Option<Action>) -> Option<Action> {
    let new = new.map(Action::to_c);
    let new = new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: both pointers are null or to a whole structure.
    unsafe {
        let mut old: sigaction = zeroed();
        (next!(sigaction(signal, new, &raw mut old) -> i32) == 0).then(|| Action::from_c(&old))
    }
}

/// Names the handler that [`install`] will use.
pub fn register(handler: Handler) {
    OURS.store(handler as usize, SeqCst);
}

/// Puts the handler in front of the actions that the program has set so far.
pub fn install() {
    INSTALLED.store(true, SeqCst);
    for signal in 1..=LAST_SIGNAL {
        if let Some(action) = exchange_in_kernel(signal, None)
            && action.handler != OURS.load(SeqCst)
            && (action.is_handled() || RESERVED & bit(signal) != 0)
        {
            action.store(signal);
            exchange_in_kernel(signal, Some(action.wrapped(signal)));
        }
    }
}

pub fn is_installed() -> bool {
    INSTALLED.load(SeqCst)
}

/// What `sigaction` does once the handler is installed. Fails with `errno` set.
pub fn exchange(signal: i32, new: Option<Action>) -> Option<Action> {
    let in_kernel = exchange_in_kernel(signal, None)?;
    let old = if in_kernel.handler == OURS.load(SeqCst) { Action::of(signal) } else { in_kernel };
    if let Some(new) = new {
        new.store(signal);
        if exchange_in_kernel(signal, Some(new.wrapped(signal))).is_none() {
            old.store(signal);
            return None;
        }
    }
    Some(old)
}

/// Does what the program asked to be done with this signal.
///
/// # Safety
/// The arguments are those that the kernel gave to a handler that is still running.
pub unsafe fn act(signal: i32, info: *mut siginfo_t, context: *mut ucontext_t) {
    let action = Action::of(signal);
    // SAFETY: the caller's promise.
    let is_fault = unsafe { (*info).si_code } > 0 && signal != POKE;
    if action.is_handled() {
        if action.flags & SA_RESETHAND != 0 {
            exchange(signal, Some(Action { handler: SIG_DFL, ..action }));
        }
        // SAFETY: the program gave this function as a handler; one that takes only the number
        // ignores the other registers.
        unsafe { std::mem::transmute::<usize, Handler>(action.handler)(signal, info, context) };
    } else if signal != POKE
        && (action.handler == SIG_DFL || (is_fault && RESERVED & bit(signal) != 0))
    {
        exchange_in_kernel(signal, Some(Action { handler: SIG_DFL, flags: 0, mask: 0 }));
        // SAFETY: takes no pointers.
        unsafe { next!(raise(signal) -> i32) };
    }
}

/// Blocks or unblocks pokes. They are blocked in a handler, which must unblock them before it
/// switches threads.
pub fn allow_pokes(allow: bool) {
    let (set, how) = (bit(POKE), if allow { libc::SIG_UNBLOCK } else { libc::SIG_BLOCK });
    // SAFETY: the set is the kernel's 64 bits.
    unsafe { super::kernel::raw!(SYS_rt_sigprocmask, how, &raw const set, 0, 8) };
}
