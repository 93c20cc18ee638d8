//! What differs between CPUs. Each module offers the same items, and what its own patches need.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod cpu;

pub use cpu::*;

/// The six arguments of a system call.
pub type Args = [usize; 6];

/// A system call that a thread is in.
#[derive(Clone, Copy)]
pub struct SystemCall {
    pub number: i64,
    pub args: Args,
    /// Just past the instruction.
    pub pc: usize,
}

/// All that is needed to go on with a thread. The rest is on its stack.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Context {
    pub stack_pointer: usize,
    pub thread_pointer: usize,
}

impl Context {
    /// Has the CPU load what the thread will touch first: its latest frames, and its thread-locals.
    pub fn prefetch(self) {
        const CACHE_LINE: usize = 64;
        (0..8).for_each(|line| prefetch(self.stack_pointer + line * CACHE_LINE));
        prefetch(self.thread_pointer);
        prefetch(self.thread_pointer.wrapping_add_signed(slots_offset()));
    }
}

/// The registers of interrupted code, as a signal handler gets them.
#[repr(transparent)]
pub struct Interrupted<'a>(pub &'a mut libc::ucontext_t);

/// What the next instruction of an interrupted thread may do to memory.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// All that it may read or write. Each range has at most 68 bytes.
    pub memory: [std::ops::Range<usize>; 2],
    /// Whether it is arithmetic, so that it keeps to the same stack if it changes the stack pointer.
    pub is_arithmetic: bool,
}

impl Interrupted<'_> {
    /// The signals that will be blocked when the interrupted code goes on.
    pub fn mask(&self) -> u64 {
        super::signals::bits_of(&self.0.uc_sigmask)
    }

    pub fn set_mask(&mut self, mask: u64) {
        super::signals::set_bits(&mut self.0.uc_sigmask, mask);
    }

    /// Whether the call that the thread is just back from had these arguments. The first is left
    /// out, because the result may have taken its place.
    pub fn has_later_args(&mut self, args: &Args) -> bool {
        self.args()[1..] == args[1..]
    }

    /// Whether the interrupted code has this signal blocked.
    pub fn blocks(&self, signal: i32) -> bool {
        self.mask() & super::actions::bit(signal) != 0
    }
}

/// Runs `action` with another thread's thread-local storage.
///
/// # Safety
/// That thread is not running, and `action` uses no thread-local address taken before the call.
pub unsafe fn as_thread<T>(pointer: usize, action: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn apart<T>(action: impl FnOnce() -> T) -> T {
        action()
    }
    let own = thread_pointer();
    // SAFETY: the caller's promise; `apart` keeps the compiler from mixing the two threads' addresses.
    unsafe { set_thread_pointer(pointer) };
    let result = apart(action);
    // SAFETY: it is this thread's own.
    unsafe { set_thread_pointer(own) };
    result
}
