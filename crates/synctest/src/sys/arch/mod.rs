//! What differs between CPUs. Each module offers the same items, and what its own patches need.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod cpu;

pub use cpu::*;

use super::tls;

/// An odd multiplier, so that no word is lost from a hash.
const MIXER: u64 = 0x9E37_79B9_7F4A_7C15;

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

/// Far enough to pass a loop's own frames.
const LOWERING: usize = 16 << 10;

impl Interrupted<'_> {
    /// Whether the interrupted code has this signal blocked.
    pub fn blocks(&self, signal: i32) -> bool {
        // SAFETY: the set is whole.
        unsafe { libc::sigismember(&raw const self.0.uc_sigmask, signal) == 1 }
    }

    /// Makes the frames of the next signal go further down the stack. That signal must be pending
    /// and not blocked, and its handler must call [`Self::restore_stack`].
    pub fn lower_stack(&mut self) {
        self.set_stack_pointer(self.stack_pointer() - LOWERING);
        tls::slots().lowered_stack = self.stack_pointer();
    }

    pub fn restore_stack(&mut self) {
        if tls::slots().lowered_stack == self.stack_pointer() {
            tls::slots().lowered_stack = 0;
            self.set_stack_pointer(self.stack_pointer() + LOWERING);
        }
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
