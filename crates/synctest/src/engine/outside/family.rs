//! Which real threads a thread has started. Those are its bubbles' helpers.

use crate::engine::carrier::Carrier;
use crate::engine::threads::Routine;
use crate::sys::next::next;
use crate::sys::{tls, traps};
use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

/// A thread keeps its own record alive, and each record keeps its parent's. So a record with more
/// than one owner has a live descendant.
struct Family {
    parent: Option<Arc<Family>>,
    start: Option<(Routine, usize)>,
}

impl Drop for Family {
    /// A loop, because a chain of threads that each start the next can be very long.
    fn drop(&mut self) {
        while let Some(mut parent) = self.parent.take().and_then(Arc::into_inner) {
            self.parent = parent.parent.take();
        }
    }
}

/// The calling thread's record, borrowed from its slot.
fn own() -> Option<std::mem::ManuallyDrop<Arc<Family>>> {
    let record = tls::slots().family.get() as *const Family;
    // SAFETY: the slot owns a reference, which the result does not give up.
    (!record.is_null()).then(|| std::mem::ManuallyDrop::new(unsafe { Arc::from_raw(record) }))
}

/// Whether any thread that the caller started, or that those started, is alive.
///
/// # Safety
/// `record` is zero, or the record of a thread that is alive.
#[inline(always)]
pub unsafe fn has_descendants(record: usize) -> bool {
    // SAFETY: the caller's promise.
    record != 0
        && Arc::strong_count(&std::mem::ManuallyDrop::new(unsafe {
            Arc::from_raw(record as *const Family)
        })) > 1
}

/// Arranges for the calling thread to give up its record and its carrier when it ends.
pub fn clean_up_at_exit() {
    extern "C" fn clean_up(_: *mut c_void) {
        Carrier::release();
        drop(own().map(std::mem::ManuallyDrop::into_inner));
        tls::slots().family.set(0);
    }
    static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
    // SAFETY: the key is a plain integer, and its value is never read through.
    unsafe {
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            next!(pthread_key_create(&raw mut key, clean_up as *const ()) -> i32);
            key
        });
        libc::pthread_setspecific(*key, std::ptr::dangling());
    }
}

/// `pthread_create`, outside a bubble.
///
/// # Safety
/// As for `pthread_create`.
pub unsafe fn start_outside(
    handle: usize,
    attributes: usize,
    routine: Routine,
    argument: usize,
) -> i32 {
    unsafe extern "C-unwind" fn begin(record: *const Family) -> usize {
        tls::slots().family.set(record as usize);
        clean_up_at_exit();
        // SAFETY: the slot owns the record, and the program gave this routine for this argument.
        unsafe { (*record).start.map_or(0, |(routine, argument)| routine(argument)) }
    }
    if tls::slots().traps_counter.get() {
        traps::release_counter();
    }
    if own().is_none() {
        tls::slots()
            .family
            .set(Arc::into_raw(Arc::new(Family { parent: None, start: None })) as usize);
        clean_up_at_exit();
    }
    let parent = own().map(|record| Arc::clone(&record));
    let record = Arc::into_raw(Arc::new(Family { parent, start: Some((routine, argument)) }));
    // SAFETY: the caller's promise. The new thread takes the record over, if there is one.
    unsafe {
        let failure = next!(pthread_create(handle, attributes, begin as *const (), record) -> i32);
        if failure != 0 {
            drop(Arc::from_raw(record));
        }
        failure
    }
}
