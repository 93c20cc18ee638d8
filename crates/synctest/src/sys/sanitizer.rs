//! What AddressSanitizer and LeakSanitizer must be told, in a build that has one of them.
//!
//! synctest's `pthread_create` takes the place of the sanitizer's, so it passes on the threads that
//! start outside a bubble. The sanitizer never learns of a lender, whose stack holds another thread's
//! frames. It is told of that memory instead.

use super::kernel::zeroed;
use super::next::next;
use std::ffi::c_void;

// SAFETY: these match the sanitizers' interface headers.
unsafe extern "C" {
    fn __interceptor_pthread_create();
    fn __lsan_register_root_region(start: *const c_void, size: usize);
    fn __lsan_unregister_root_region(start: *const c_void, size: usize);
    #[cfg(sanitizer = "address")]
    fn __asan_unpoison_memory_region(start: *const c_void, size: usize);
}

/// The sanitizer's version of a function, if it must see the calls that synctest passes on.
pub fn interceptor(name: &str) -> Option<usize> {
    (name == "pthread_create\0").then_some(__interceptor_pthread_create as *const () as usize)
}

/// A lender's stack and thread-locals. While it lives, what they point to is no leak.
pub struct LentMemory(*mut c_void, usize);

impl LentMemory {
    /// Called by the lender.
    pub fn register() -> Self {
        let (mut start, mut size) = (std::ptr::null_mut(), 0);
        // SAFETY: the attributes are filled before they are read, and the memory is this thread's.
        unsafe {
            let mut attributes = zeroed();
            next!(pthread_getattr_np(libc::pthread_self(), &raw mut attributes) -> i32);
            libc::pthread_attr_getstack(&raw const attributes, &raw mut start, &raw mut size);
            libc::pthread_attr_destroy(&raw mut attributes);
            __lsan_register_root_region(start, size);
        }
        Self(start, size)
    }
}

impl Drop for LentMemory {
    /// A bubble's thread never returns from its last frames, so their guards are still there.
    fn drop(&mut self) {
        // SAFETY: `register` gave the same region, and no other thread is on it any more.
        unsafe {
            __lsan_unregister_root_region(self.0, self.1);
            #[cfg(sanitizer = "address")]
            __asan_unpoison_memory_region(self.0, self.1);
        }
    }
}

/// The check for leaks comes after this, and may find the process still in a bubble. It starts a
/// task and a symbolizer of its own, so it must meet no trap.
#[used]
#[unsafe(link_section = ".fini_array")]
static BEFORE_LEAK_CHECK: extern "C" fn() = {
    extern "C" fn release() {
        super::traps::release_system_calls();
        super::traps::release_counter();
        super::tls::slots().bubble.set(0);
    }
    release
};
