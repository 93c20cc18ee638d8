//! What differs between CPUs. Each module offers the same items, and what its own patches need.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod cpu;

pub use cpu::*;

/// The six arguments of a system call.
pub type Args = [usize; 6];

/// All that is needed to go on with a thread. The rest is on its stack.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Context {
    pub stack_pointer: usize,
    pub thread_pointer: usize,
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
    /// Whether the interrupted code has this signal blocked.
    pub fn blocks(&self, signal: i32) -> bool {
        // SAFETY: the set is whole.
        unsafe { libc::sigismember(&raw const self.0.uc_sigmask, signal) == 1 }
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
