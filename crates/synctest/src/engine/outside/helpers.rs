//! The threads that are started outside bubbles. Those that a thread has started, and those that
//! they start, are the *helpers* of its bubbles.

use crate::engine::carrier::Carrier;
use crate::engine::threads::Routine;
use crate::sys::next::next;
use crate::sys::{tls, traps};
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

/// How many of these threads are alive, and whether glibc may have started any of its own.
static ALIVE: AtomicUsize = AtomicUsize::new(0);
static HAS_LIBC_THREAD: AtomicBool = AtomicBool::new(false);

/// A thread keeps its own record alive, and each record keeps its parent's. So a record with more
/// than one owner has a live descendant.
struct Record {
    parent: Option<Arc<Record>>,
    start: Option<(Routine, usize)>,
}

impl Drop for Record {
    /// A loop, because a chain of threads that each start the next can be very long.
    fn drop(&mut self) {
        while let Some(mut parent) = self.parent.take().and_then(Arc::into_inner) {
            self.parent = parent.parent.take();
        }
    }
}

/// The calling thread's record, borrowed from its slot.
fn own() -> Option<std::mem::ManuallyDrop<Arc<Record>>> {
    let record = tls::slots().helpers.get() as *const Record;
    // SAFETY: the slot owns a reference, which the result does not give up.
    (!record.is_null()).then(|| std::mem::ManuallyDrop::new(unsafe { Arc::from_raw(record) }))
}

fn was_started_here() -> bool {
    own().is_some_and(|record| record.start.is_some())
}

/// Called when glibc may start a thread for a caller that is in no bubble.
pub fn note_libc_thread() {
    HAS_LIBC_THREAD.store(true, SeqCst);
}

/// Called in the child of a fork, which has no thread but the caller.
pub fn forget_threads() {
    ALIVE.store(was_started_here().into(), SeqCst);
    HAS_LIBC_THREAD.store(false, SeqCst);
}

/// Whether any thread but the caller and the main one may be alive.
pub fn has_process_other_threads() -> bool {
    ALIVE.load(SeqCst) > usize::from(was_started_here()) || HAS_LIBC_THREAD.load(SeqCst)
}

/// The helpers of a bubble. It must not be used once the root has ended.
#[derive(Clone, Copy)]
pub enum Helpers {
    None,
    /// Those that descend from the root's record, at this address.
    Below(usize),
    /// Threads of an ambient bubble, which have no records.
    Ambient,
}

impl Helpers {
    #[inline(always)]
    pub fn of_caller() -> Self {
        match tls::slots().helpers.get() {
            0 => Self::None,
            record => Self::Below(record),
        }
    }

    #[inline(always)]
    pub fn is_any_alive(self) -> bool {
        let Self::Below(record) = self else { return matches!(self, Self::Ambient) };
        // SAFETY: the root keeps its record until it ends, and the count is not given up here.
        let record = std::mem::ManuallyDrop::new(unsafe { Arc::from_raw(record as *const Record) });
        Arc::strong_count(&record) > 1
    }
}

/// Arranges for the calling thread to give up its record and its carrier when it ends.
pub fn clean_up_at_exit() {
    extern "C" fn clean_up(_: *mut c_void) {
        Carrier::release();
        if was_started_here() {
            ALIVE.fetch_sub(1, SeqCst);
        }
        drop(own().map(std::mem::ManuallyDrop::into_inner));
        tls::slots().helpers.clear();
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
    pthread: usize,
    attributes: usize,
    routine: Routine,
    argument: usize,
) -> i32 {
    unsafe extern "C-unwind" fn begin(record: *const Record) -> usize {
        // SAFETY: the creator has passed on its count of the record.
        unsafe { tls::slots().helpers.set(record as usize) };
        clean_up_at_exit();
        // SAFETY: the slot owns the record, and the program gave this routine for this argument.
        unsafe { (*record).start.map_or(0, |(routine, argument)| routine(argument)) }
    }
    if tls::slots().traps_counter.get() {
        traps::release_counter();
    }
    if own().is_none() {
        let record = Arc::into_raw(Arc::new(Record { parent: None, start: None }));
        // SAFETY: the slot takes over the record's one count.
        unsafe { tls::slots().helpers.set(record as usize) };
        clean_up_at_exit();
    }
    let parent = own().map(|record| Arc::clone(&record));
    let record = Arc::into_raw(Arc::new(Record { parent, start: Some((routine, argument)) }));
    ALIVE.fetch_add(1, SeqCst);
    // SAFETY: the caller's promise. The new thread takes the record over, if there is one.
    unsafe {
        let failure = next!(pthread_create(pthread, attributes, begin as *const (), record) -> i32);
        if failure != 0 {
            ALIVE.fetch_sub(1, SeqCst);
            drop(Arc::from_raw(record));
        }
        failure
    }
}
