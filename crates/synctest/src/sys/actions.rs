//! The program's signal actions, kept behind synctest's one handler.
//!
//! From the first bubble on, the kernel calls that handler for every signal that the program
//! handles, and for those that are [always caught](is_always_caught). The program still reads back
//! what it set.

use super::kernel::{raw, zeroed};
use super::next::next;
use libc::{SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN};
use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, sigaction, siginfo_t, ucontext_t};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize, Ordering::SeqCst};

/// How the watchdog interrupts a carrier. It is the signal that glibc keeps for changing user and
/// group ids, so glibc lets no program block it, handle it or wait for it: nptl(7).
pub const POKE: i32 = 33;
/// The signals that a carrier never blocks.
pub const RESERVED: u64 = bit(SIGSYS) | bit(SIGSEGV) | bit(SIGTRAP) | bit(POKE);
/// The signals that no thread's mask has.
pub const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP) | bit(32) | bit(POKE);
/// The signals that the kernel sends to a thread for a call that it has made.
pub const OWN_FAULT: u64 = bit(libc::SIGPIPE) | bit(libc::SIGXFSZ);
pub const LAST_SIGNAL: i32 = 64;

/// A poke inside a handler could not tell what that handler has interrupted, so this blocks it.
const NO_POKES: u64 = bit(POKE);
const OUR_FLAGS: i32 = SA_SIGINFO | SA_NODEFER | SA_RESTART;

pub type Handler = unsafe extern "C-unwind" fn(i32, *mut siginfo_t, *mut ucontext_t);

/// A signal's place in a kernel signal set.
pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Whether the handler gets this signal even if the program has set none. By default each of these
/// ends the process, which it must not do while the thread that it is for blocks it.
pub const fn is_always_caught(signal: i32) -> bool {
    (RESERVED | OWN_FAULT) & !bit(POKE) & bit(signal) != 0
}

/// Whether an instruction raised the signal, so that it cannot wait or go to another thread.
pub fn is_fault(info: &siginfo_t) -> bool {
    info.si_code > 0
        && matches!(info.si_signo, SIGSEGV | SIGBUS | SIGFPE | SIGILL | SIGTRAP | SIGSYS)
}

#[derive(Clone, Copy, Default)]
pub struct Action {
    pub handler: usize,
    pub flags: i32,
    pub mask: u64,
}

/// The structure that `rt_sigaction` takes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelAction {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

impl From<KernelAction> for Action {
    fn from(KernelAction { handler, flags, mask, .. }: KernelAction) -> Self {
        Self { handler, flags: flags as i32, mask }
    }
}

impl From<Action> for KernelAction {
    fn from(Action { handler, flags, mask }: Action) -> Self {
        Self { handler, flags: (flags as u32).into(), restorer: 0, mask }
    }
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

    /// Whether to set this for `signal` discards it where it is pending.
    pub fn ignores(self, signal: i32) -> bool {
        use libc::{SIGCHLD, SIGCONT, SIGURG, SIGWINCH};
        self.handler == SIG_IGN
            || (self.handler == SIG_DFL && matches!(signal, SIGCHLD | SIGCONT | SIGURG | SIGWINCH))
    }

    /// What is blocked while the handler runs for `signal`.
    pub fn blocks(self, signal: i32) -> u64 {
        self.mask | if self.flags & SA_NODEFER == 0 { bit(signal) } else { 0 }
    }

    fn store(self, signal: i32) {
        let Stored(handler, flags, mask) = &ACTIONS[signal as usize];
        flags.store(self.flags, SeqCst);
        mask.store(self.mask, SeqCst);
        handler.store(self.handler, SeqCst);
    }

    pub fn from_c(action: &sigaction) -> Self {
        let mask = super::signals::bits_of(&action.sa_mask);
        Self { handler: action.sa_sigaction, flags: action.sa_flags, mask }
    }

    pub fn to_c(self) -> sigaction {
        // SAFETY: the structure is plain data.
        let mut action: sigaction = unsafe { zeroed() };
        (action.sa_sigaction, action.sa_flags) = (self.handler, self.flags);
        super::signals::set_bits(&mut action.sa_mask, self.mask);
        action
    }

    /// What the kernel is told when the program asks for this.
    fn wrapped(self, signal: i32) -> Self {
        let handler = OURS.load(SeqCst);
        if RESERVED & bit(signal) != 0 {
            // A handler that switches threads must stay on its own thread's stack.
            // The one for a stack overflow cannot, so nothing may make it switch.
            let stack = if signal == SIGSEGV { SA_ONSTACK } else { 0 };
            let mask = if signal == SIGSYS { 0 } else { NO_POKES };
            Self { handler, flags: OUR_FLAGS | stack, mask }
        } else if self.is_handled() {
            let flags = self.flags & !SA_RESETHAND | SA_SIGINFO;
            Self { handler, flags, mask: self.mask & !RESERVED }
        } else if self.handler == SIG_DFL && is_always_caught(signal) {
            Self { handler, flags: SA_SIGINFO | SA_RESTART, mask: 0 }
        } else {
            self
        }
    }
}

/// Tells the kernel, and returns what it had. Fails with `errno` set.
///
/// # Safety
/// The new handler is `SIG_DFL`, `SIG_IGN` or a function that may handle this signal.
unsafe fn exchange_in_kernel(signal: i32, new: Option<Action>) -> Option<Action> {
    let new = new.map(Action::to_c);
    let new = new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the caller's promise, and both pointers are null or to a whole structure.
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
        // SAFETY: the only handler that is set is ours.
        unsafe {
            if let Some(action) = exchange_in_kernel(signal, None)
                && action.handler != OURS.load(SeqCst)
                && (action.is_handled() || is_always_caught(signal))
            {
                action.store(signal);
                exchange_in_kernel(signal, Some(action.wrapped(signal)));
            }
        }
    }
}

/// Puts the handler in front of glibc's for [`POKE`]. glibc sets its own when the process starts its
/// second thread, so that must have happened.
pub fn install_poke() {
    /// glibc sends its own with `tgkill`. They reach lenders too, which must touch no thread-local.
    unsafe extern "C-unwind" fn sort(signal: i32, info: *mut siginfo_t, context: *mut ucontext_t) {
        // SAFETY: these are the kernel's arguments, and both handlers take them.
        unsafe {
            let handler = match (*info).si_code {
                libc::SI_TKILL => ACTIONS[POKE as usize].0.load(SeqCst),
                _ => OURS.load(SeqCst),
            };
            if handler != SIG_DFL && handler != SIG_IGN {
                std::mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
        }
    }
    const SA_RESTORER: u64 = 0x0400_0000;
    let (mut glibcs, handler) = (KernelAction::default(), sort as *const () as usize);
    // SAFETY: both structures are whole, and the restorer is glibc's.
    unsafe {
        raw!(SYS_rt_sigaction, POKE, 0, &raw mut glibcs, 8);
        if glibcs.handler != handler {
            Action::from(glibcs).store(POKE);
            let flags = OUR_FLAGS as u64 | glibcs.flags & SA_RESTORER;
            let ours = KernelAction { handler, flags, mask: NO_POKES, ..glibcs };
            raw!(SYS_rt_sigaction, POKE, &raw const ours, 0, 8);
        }
    }
}

pub fn is_installed() -> bool {
    INSTALLED.load(SeqCst)
}

/// What `sigaction` does once the handler is installed. Fails with `errno` set.
///
/// # Safety
/// The new handler is `SIG_DFL`, `SIG_IGN` or a function that may handle this signal.
pub unsafe fn exchange(signal: i32, new: Option<Action>) -> Option<Action> {
    // SAFETY: nothing is set.
    let in_kernel = unsafe { exchange_in_kernel(signal, None) }?;
    let old = if in_kernel.handler == OURS.load(SeqCst) { Action::of(signal) } else { in_kernel };
    if let Some(new) = new {
        new.store(signal);
        // SAFETY: the caller's promise.
        if unsafe { exchange_in_kernel(signal, Some(new.wrapped(signal))) }.is_none() {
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
    // SAFETY: the caller's promise. The program gave this function as a handler, and one that takes
    // only the number ignores the other registers.
    unsafe {
        if action.is_handled() {
            if action.flags & SA_RESETHAND != 0 {
                exchange(signal, Some(Action { handler: SIG_DFL, ..action }));
            }
            std::mem::transmute::<usize, Handler>(action.handler)(signal, info, context);
        } else if !action.ignores(signal) || is_fault(&*info) {
            end_process_by(signal);
        }
    }
}

/// Has the kernel take its default action for this signal, which ends or stops the process.
pub fn end_process_by(signal: i32) {
    // SAFETY: the default action has no handler, and `raise` takes no pointers.
    unsafe {
        exchange_in_kernel(signal, Some(Action::default()));
        next!(raise(signal) -> i32);
    }
}

/// Blocks or unblocks pokes. They are blocked in a handler, which must unblock them before it
/// switches threads.
pub fn allow_pokes(allow: bool) {
    let (set, how) = (NO_POKES, if allow { libc::SIG_UNBLOCK } else { libc::SIG_BLOCK });
    // SAFETY: the set is the kernel's 64 bits.
    unsafe { raw!(SYS_rt_sigprocmask, how, &raw const set, 0, 8) };
}
