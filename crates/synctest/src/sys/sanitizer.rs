//! What AddressSanitizer and LeakSanitizer must be told, in a build that has one of them.
//!
//! synctest's `pthread_create` takes the place of the sanitizer's, so it passes each real thread on.
//! The sanitizer then takes a bubble's thread for its lender, whose thread-locals it has.

use super::kernel::zeroed;
use super::next::next;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

// SAFETY: these match the sanitizers' interface headers.
unsafe extern "C" {
    fn __interceptor_pthread_create();
    fn __lsan_register_root_region(start: *const c_void, size: usize);
    fn __lsan_unregister_root_region(start: *const c_void, size: usize);
}

/// The sanitizer's version of a function, if it must see the calls that synctest passes on.
pub fn interceptor(name: &str) -> Option<usize> {
    (name == "pthread_create\0").then_some(__interceptor_pthread_create as *const () as usize)
}

/// The whole of a thread's stack, and its thread-locals. While this lives, what they point to is no
/// leak. The sanitizer would look only above the stack pointer of the real thread.
pub struct ThreadMemory(*mut c_void, usize);

impl ThreadMemory {
    /// For the calling thread.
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

impl Drop for ThreadMemory {
    fn drop(&mut self) {
        // SAFETY: `register` gave the same region.
        unsafe { __lsan_unregister_root_region(self.0, self.1) };
    }
}

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// The sanitizer starts before any of the program's constructors. The key that it makes then ends its
/// record of a thread, so that destructor must wait until the lender exits.
pub fn is_starting() -> bool {
    !HAS_STARTED.load(SeqCst)
}

#[used]
#[unsafe(link_section = ".init_array.00099")]
static AFTER_START: extern "C" fn() = {
    extern "C" fn note() {
        HAS_STARTED.store(true, SeqCst);
    }
    note
};

/// The check for leaks comes after this, and may find the process still in a bubble. It starts a
/// task and a symbolizer of its own, so it must meet no trap.
#[used]
#[unsafe(link_section = ".fini_array")]
static BEFORE_LEAK_CHECK: extern "C" fn() = {
    extern "C" fn release() {
        super::traps::release_system_calls();
        super::traps::release_counter();
        // SAFETY: zero says that the thread is in no bubble.
        unsafe { super::tls::slots().bubble.set(0) };
    }
    release
};
