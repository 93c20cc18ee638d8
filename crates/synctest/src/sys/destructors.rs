//! The destructors that run when a thread ends. They may block, so they run inside the bubble.

use super::next::next;
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const PTHREAD_KEYS_MAX: usize = 1024;
const PTHREAD_DESTRUCTOR_ITERATIONS: usize = 4;

/// Stands for a key that has no destructor. Zero is for one that was not seen to be made.
const NO_DESTRUCTOR: usize = 1;

static DESTRUCTORS: [AtomicUsize; PTHREAD_KEYS_MAX] = [const { AtomicUsize::new(0) }; _];
static KEYS_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// Remembers a new key's destructor.
///
/// # Safety
/// The destructor is null, or a function that takes the key's values.
pub unsafe fn note_key(key: libc::pthread_key_t, destructor: usize) {
    #[cfg(sanitizer)]
    if super::sanitizer::is_starting() {
        return;
    }
    DESTRUCTORS[key as usize].store(destructor.max(NO_DESTRUCTOR), SeqCst);
    KEYS_IN_USE.fetch_max(key as usize + 1, SeqCst);
}

/// Called before a key is deleted.
pub fn forget_key(key: libc::pthread_key_t) {
    if let Some(destructor) = DESTRUCTORS.get(key as usize) {
        destructor.store(0, SeqCst);
    }
}

/// Does what glibc does when a start routine returns: thread-locals first, then keys. Returns
/// whether that is all. A key that was made out of sight is left for glibc, when the lender exits.
///
/// # Safety
/// The calling thread runs none of the program's code afterwards.
pub unsafe fn run() -> bool {
    // SAFETY: the caller's promise.
    unsafe { next!(__call_tls_dtors() -> ()) };
    let mut is_complete = true;
    // One more round than glibc's, which only clears what is left.
    for round in 0..=PTHREAD_DESTRUCTOR_ITERATIONS {
        let mut found = false;
        for key in 0..KEYS_IN_USE.load(SeqCst) as libc::pthread_key_t {
            // SAFETY: glibc gives null for a key that is not in use.
            let value = unsafe { libc::pthread_getspecific(key) };
            if value.is_null() {
                continue;
            }
            let destructor = DESTRUCTORS[key as usize].load(SeqCst);
            if destructor == 0 {
                is_complete = false;
                continue;
            }
            found = true;
            // SAFETY: the key is in use, and the program gave this destructor for its values.
            unsafe {
                libc::pthread_setspecific(key, std::ptr::null());
                if destructor != NO_DESTRUCTOR && round < PTHREAD_DESTRUCTOR_ITERATIONS {
                    std::mem::transmute::<usize, extern "C" fn(*mut c_void)>(destructor)(value);
                }
            }
        }
        if !found {
            break;
        }
    }
    is_complete
}
