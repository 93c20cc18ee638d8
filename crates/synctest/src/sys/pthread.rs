//! glibc's threads, locks and conditions. To make one of these from the program's pointer is the only
//! unsafe step.
//!
//! Results are error numbers, as in `<pthread.h>`. The offsets and bits are from glibc's
//! `struct_mutex.h`, `struct_rwlock.h`, `pthreadP.h` and `internaltypes.h`.

use super::kernel::{self, zeroed};
use super::next::next;
use super::tls;
use crate::model::Stamp;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU32};

macro_rules! objects {
    ($($(#[$meta:meta])* $name:ident;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy)]
        pub struct $name(usize);

        impl $name {
            /// # Safety
            /// There is such an object at `address` for as long as the result is used.
            #[inline(always)]
            pub unsafe fn at(address: usize) -> Self {
                Self(address)
            }

            #[inline(always)]
            pub fn address(self) -> usize {
                self.0
            }
        }
    )*};
}

objects! {
    /// The `pthread_t` of a thread that is alive or joinable.
    Pthread;
    /// A `pthread_mutex_t`.
    Mutex;
    /// A `pthread_rwlock_t`.
    RwLock;
    /// A `pthread_cond_t`.
    Condition;
    /// A `sem_t`.
    Semaphore;
    /// A `pthread_barrier_t`.
    Barrier;
    /// A `pthread_once_t`.
    Once;
}

/// The `int` at this offset in an object.
///
/// # Safety
/// The object has one there.
#[inline(always)]
unsafe fn field(object: usize, offset: usize) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { (*((object + offset) as *const AtomicI32)).load(Acquire) }
}

impl Pthread {
    #[inline(always)]
    pub fn own() -> Self {
        // SAFETY: `pthread_self` has no preconditions.
        Self(unsafe { libc::pthread_self() } as usize)
    }

    #[inline(always)]
    pub fn raw(self) -> libc::pthread_t {
        self.address() as libc::pthread_t
    }

    /// Its slot in a bubble, if it is in one.
    pub fn likely_id(self) -> u32 {
        // SAFETY: the thread's thread-locals are mapped.
        unsafe { (*tls::slots_at(tls::thread_pointer_of(self.raw()))).id.get() }
    }

    /// Joins a real thread if it has ended, and gives its result.
    ///
    /// # Safety
    /// If it succeeds, the thread is not named again.
    pub unsafe fn try_join(self) -> Result<usize, i32> {
        let mut result = 0_usize;
        // SAFETY: the caller's promise.
        match unsafe { next!(pthread_tryjoin_np(self.0, &raw mut result) -> i32) } {
            0 => Ok(result),
            errno => Err(errno),
        }
    }
}

impl Mutex {
    const OWNER: usize = 8;
    const KIND: usize = 16;
    const TYPE_BITS: i32 = 3;
    const ROBUST: i32 = 16;
    const INHERITS_PRIORITY: i32 = 32;
    const SHARED: i32 = 128;

    #[inline(always)]
    pub fn try_lock(self) -> i32 {
        // SAFETY: it is a mutex.
        unsafe { next!(pthread_mutex_trylock(self.0) -> i32) }
    }

    pub fn unlock(self) -> i32 {
        // SAFETY: it is a mutex.
        unsafe { next!(pthread_mutex_unlock(self.0) -> i32) }
    }

    /// The thread id of its holder, or zero.
    pub fn owner(self) -> i32 {
        // SAFETY: a mutex has this field.
        unsafe { field(self.0, Self::OWNER) }
    }

    fn kind(self) -> i32 {
        // SAFETY: a mutex has this field.
        unsafe { field(self.0, Self::KIND) }
    }

    #[inline(always)]
    pub fn inherits_priority(self) -> bool {
        // SAFETY: a mutex has this field, which does not change while it is in use.
        unsafe { *((self.0 + Self::KIND) as *const i32) & Self::INHERITS_PRIORITY != 0 }
    }

    /// Whether glibc has given up this priority-inheritance mutex, while its word still names that
    /// thread. A mutex that has been unlocked may have been freed, so this takes only its address.
    pub fn is_stuck(address: usize, thread_id: i32) -> bool {
        let field = |offset| kernel::read_word(address + offset).map(|word| word as u32);
        field(0) == Some(thread_id as u32 | libc::FUTEX_WAITERS) && field(Self::OWNER) == Some(0)
    }

    pub fn checks_errors(self) -> bool {
        self.kind() & Self::TYPE_BITS == libc::PTHREAD_MUTEX_ERRORCHECK
    }

    /// Whether the kernel or another process may release it.
    pub fn is_robust_or_shared(self) -> bool {
        self.kind() & (Self::ROBUST | Self::SHARED) != 0
    }
}

impl RwLock {
    const SHARED: usize = 28;
    const KIND: usize = 48;
    const PREFERS_WRITERS: i32 = 2;

    pub fn try_lock(self, is_writer: bool) -> i32 {
        // SAFETY: it is a read-write lock.
        unsafe {
            match is_writer {
                true => next!(pthread_rwlock_trywrlock(self.0) -> i32),
                false => next!(pthread_rwlock_tryrdlock(self.0) -> i32),
            }
        }
    }

    /// Whether the calling thread holds it for writing. A timed lock reports that, and a try does not.
    pub fn is_own(self) -> bool {
        let long_ago = Stamp::default();
        // SAFETY: it is a read-write lock, and a `Stamp` is laid out as a `timespec`.
        unsafe {
            let result = next!(pthread_rwlock_timedrdlock(self.0, &raw const long_ago) -> i32);
            if result == 0 {
                next!(pthread_rwlock_unlock(self.0) -> i32);
            }
            result == libc::EDEADLK
        }
    }

    pub fn is_shared(self) -> bool {
        // SAFETY: a read-write lock has this field.
        unsafe { field(self.0, Self::SHARED) != 0 }
    }

    pub fn prefers_writers(self) -> bool {
        // SAFETY: a read-write lock has this field.
        unsafe { field(self.0, Self::KIND) == Self::PREFERS_WRITERS }
    }
}

impl Semaphore {
    const SHARED: usize = 8;

    /// Gives `EBUSY` if its value is zero.
    pub fn try_take(self) -> i32 {
        // SAFETY: it is a semaphore.
        match (unsafe { next!(sem_trywait(self.0) -> i32) }, kernel::errno()) {
            (0, _) => 0,
            (_, libc::EAGAIN) => libc::EBUSY,
            (_, errno) => errno,
        }
    }

    pub fn is_shared(self) -> bool {
        // SAFETY: a semaphore has this field.
        unsafe { field(self.0, Self::SHARED) != 0 }
    }
}

impl Barrier {
    const COUNT: usize = 8;
    const SHARED: usize = 12;

    /// How many threads it waits for.
    pub fn count(self) -> usize {
        // SAFETY: a barrier has this field.
        unsafe { field(self.0, Self::COUNT) as usize }
    }

    pub fn is_shared(self) -> bool {
        // SAFETY: a barrier has this field.
        unsafe { field(self.0, Self::SHARED) != 0 }
    }
}

impl Once {
    const STATE_BITS: i32 = 3;
    const IN_PROGRESS: i32 = 1;

    /// Whether some thread is inside its routine.
    #[inline(always)]
    pub fn is_in_progress(self) -> bool {
        // SAFETY: the object is one `int`.
        unsafe { field(self.0, 0) & Self::STATE_BITS == Self::IN_PROGRESS }
    }
}

/// Where one attribute shows in a `pthread_cond_t`. glibc has moved them between versions, so the
/// place is found by making one with the attribute and seeing which bit is set.
struct Flag {
    /// The offset, times 256, plus the bit. Zero until it has been found.
    place: AtomicU32,
    set: unsafe extern "C" fn(*mut libc::pthread_condattr_t, i32) -> i32,
    value: i32,
}

impl Flag {
    #[cold]
    fn find(&self) {
        let mut sample = [0_u64; size_of::<libc::pthread_cond_t>() / 8];
        // SAFETY: both objects are plain data that glibc initialises.
        unsafe {
            let mut attributes = zeroed();
            libc::pthread_condattr_init(&raw mut attributes);
            (self.set)(&raw mut attributes, self.value);
            libc::pthread_cond_init(sample.as_mut_ptr().cast(), &raw const attributes);
        }
        let mut bytes = (0_u32..).zip(sample.iter().flat_map(|word| word.to_ne_bytes()));
        let (offset, bit) = bytes.find(|&(_, byte)| byte != 0).unwrap_or_default();
        self.place.store(offset << 8 | u32::from(bit), Relaxed);
    }
}

impl Condition {
    fn has(self, flag: &Flag) -> bool {
        if flag.place.load(Relaxed) == 0 {
            flag.find();
        }
        let place = flag.place.load(Relaxed) as usize;
        // SAFETY: the offset lies inside a condition.
        unsafe { &*((self.0 + (place >> 8)) as *const AtomicU8) }.load(Relaxed) & place as u8 != 0
    }

    /// The clock that its timed waits use.
    pub fn clock(self) -> libc::clockid_t {
        static MONOTONIC: Flag = Flag {
            place: AtomicU32::new(0),
            set: libc::pthread_condattr_setclock,
            value: libc::CLOCK_MONOTONIC,
        };
        if self.has(&MONOTONIC) { libc::CLOCK_MONOTONIC } else { libc::CLOCK_REALTIME }
    }

    pub fn is_shared(self) -> bool {
        static SHARED: Flag = Flag {
            place: AtomicU32::new(0),
            set: libc::pthread_condattr_setpshared,
            value: libc::PTHREAD_PROCESS_SHARED,
        };
        self.has(&SHARED)
    }
}
