//! Real threads that lend their stack and thread-local storage to a bubble.
//!
//! ```text
//! | descriptor, thread-locals | lend(), parked | gap | the bubble's thread ... | guard |
//! ```
//!
//! A lender shares its thread-locals, `errno` included, with the thread that runs on the carrier.
//! So it parks with raw system calls alone, and with every signal blocked but the one that glibc
//! uses to change user and group ids, whose frame fits in the gap.

use super::actions::bit;
use super::arch::{self, Context};
use super::kernel::{self, raw};
use super::next::next;
use super::traps;
use crate::model::NEVER;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering::SeqCst};

const SIGSETXID: i32 = 33;
/// A read of the counter may still trap in a new thread.
const QUIET: u64 = !bit(SIGSETXID) & !bit(libc::SIGSEGV);
const GAP: usize = 16 << 10;
/// Added to each stack for the gap, the engine's frames and the signal frames of traps.
const EXTRA_STACK: usize = 96 << 10;

const PARKED: u32 = 0;
const EXIT: u32 = 1;
const CARRY_ON: u32 = 2;

/// Lives in the lender's own frame.
struct Post {
    order: AtomicU32,
    /// What to return from the thread, or the stack pointer to go on at.
    value: AtomicUsize,
    /// The lender's own stack pointer while it runs the bubble's thread.
    home: AtomicUsize,
    id: i32,
    /// The head of the list of robust mutexes that the thread holds.
    robust_list: usize,
}

/// A handle that is valid until [`Lender::exit`] or [`Lender::carry_on`].
#[derive(Clone, Copy)]
pub struct Lender {
    post: *const Post,
    pub handle: libc::pthread_t,
    pub id: i32,
}

#[derive(Default)]
struct Greeting {
    post: AtomicPtr<Post>,
    arrived: AtomicU32,
}

/// Starts a real thread that has every signal blocked but glibc's own.
///
/// # Safety
/// As for `pthread_create`.
pub unsafe fn start_quiet(
    attributes: *const libc::pthread_attr_t,
    routine: extern "C" fn(usize) -> usize,
    argument: usize,
) -> Result<libc::pthread_t, i32> {
    let mut handle: libc::pthread_t = 0;
    let mask = kernel::swap_mask(Some(QUIET));
    // SAFETY: the caller's promise.
    let failure =
        unsafe { next!(pthread_create(&raw mut handle, attributes, routine, argument) -> i32) };
    kernel::swap_mask(Some(mask));
    if failure == 0 { Ok(handle) } else { Err(failure) }
}

/// The attributes to start a lender with, whether the thread is detached, and its stack size if
/// nothing else about it is special.
///
/// # Safety
/// `given` is null or valid.
pub unsafe fn study(
    given: *const libc::pthread_attr_t,
) -> (libc::pthread_attr_t, bool, Option<usize>) {
    // SAFETY: `given` is null or valid. The copy is only read, and `plain` owns no memory.
    unsafe {
        let mut plain: libc::pthread_attr_t = kernel::zeroed();
        libc::pthread_attr_init(&raw mut plain);
        let mut attributes = if given.is_null() { plain } else { *given };
        let (mut detached, mut base, mut size) = (0, std::ptr::null_mut(), 0);
        next!(pthread_attr_getdetachstate(&raw const attributes, &raw mut detached) -> i32);
        libc::pthread_attr_setdetachstate(&raw mut attributes, libc::PTHREAD_CREATE_JOINABLE);
        libc::pthread_attr_getstack(&raw const attributes, &raw mut base, &raw mut size);
        if (base as usize).wrapping_add(size) == 0 {
            libc::pthread_attr_getstacksize(&raw const attributes, &raw mut size);
            size = size.saturating_add(EXTRA_STACK);
            libc::pthread_attr_setstacksize(&raw mut attributes, size);
            libc::pthread_attr_setstacksize(&raw mut plain, size);
        }
        let bytes = |attributes| {
            std::mem::transmute::<libc::pthread_attr_t, [u8; size_of::<libc::pthread_attr_t>()]>(
                attributes,
            )
        };
        let is_plain = bytes(attributes) == bytes(plain);
        (attributes, detached == libc::PTHREAD_CREATE_DETACHED, is_plain.then_some(size))
    }
}

extern "C" fn lend(greeting: usize) -> usize {
    kernel::swap_mask(Some(QUIET));
    traps::release_counter();
    let (mut robust_list, mut length) = (0_usize, 0_usize);
    // SAFETY: both results are words.
    unsafe { raw!(SYS_get_robust_list, 0, &raw mut robust_list, &raw mut length) };
    let (order, value, home) = (AtomicU32::new(PARKED), AtomicUsize::new(0), AtomicUsize::new(0));
    let post = Post { order, value, home, id: kernel::thread_id(), robust_list };
    // SAFETY: the creator keeps the greeting until `arrived` is set, and it is not used after.
    let arrived = unsafe {
        let greeting = &*(greeting as *const Greeting);
        greeting.post.store((&raw const post).cast_mut(), SeqCst);
        let arrived = &raw const greeting.arrived;
        (*arrived).store(1, SeqCst);
        arrived
    };
    kernel::futex_wake(arrived);
    while post.order.load(SeqCst) == PARKED {
        kernel::futex_wait(&post.order, PARKED, NEVER);
    }
    if post.order.load(SeqCst) == CARRY_ON {
        // SAFETY: `carry_on` gave a saved stack pointer that the carrier will not use again.
        unsafe { arch::switch_stacks(post.home.as_ptr(), post.value.load(SeqCst)) };
    }
    post.value.load(SeqCst)
}

/// Puts back what the last thread to use this lender may have changed in libc.
pub fn reset_libc_state() {
    const LC_GLOBAL_LOCALE: usize = usize::MAX;
    // SAFETY: these are a new thread's settings, and the old ones are not asked for.
    unsafe {
        libc::uselocale(LC_GLOBAL_LOCALE as libc::locale_t);
        next!(pthread_setcancelstate(0, 0) -> i32);
        next!(pthread_setcanceltype(0, 0) -> i32);
        libc::dlerror();
    }
    kernel::set_errno(0);
}

impl Lender {
    /// `call` runs libc's `pthread_create`, which calls the program's allocator.
    ///
    /// # Safety
    /// `attributes` is valid, and describes a joinable thread.
    pub unsafe fn start(
        attributes: *const libc::pthread_attr_t,
        call: impl FnOnce(&mut dyn FnMut() -> i32) -> i32,
    ) -> Result<Self, i32> {
        let (greeting, mut handle) = (Greeting::default(), 0);
        // SAFETY: the caller's promise, and the greeting outlives its use.
        let failure = call(&mut || unsafe {
            next!(pthread_create(&raw mut handle, attributes, lend as *const (), &raw const greeting) -> i32)
        });
        if failure != 0 {
            return Err(failure);
        }
        while greeting.arrived.load(SeqCst) == 0 {
            kernel::futex_wait(&greeting.arrived, 0, NEVER);
        }
        let post = greeting.post.load(SeqCst);
        // SAFETY: the lender is parked, so its frame is live.
        Ok(Self { post, handle, id: unsafe { (*post).id } })
    }

    fn post(&self) -> &Post {
        // SAFETY: the frame is live until the lender has been told to exit.
        unsafe { &*self.post }
    }

    /// A thread that will start at `entry`, on this lender's stack and with its thread-locals.
    pub fn context(&self, entry: extern "C" fn() -> !) -> Context {
        let thread_pointer = super::tls::thread_pointer_of(self.handle);
        // SAFETY: the parked lender uses nothing below the gap.
        unsafe { arch::prepare(self.post as usize - GAP, entry, thread_pointer) }
    }

    /// Whether the thread holds a robust mutex, which only a real exit releases.
    pub fn holds_robust_mutex(&self) -> bool {
        let head = self.post().robust_list;
        // SAFETY: the head lies in the thread's descriptor, and points to itself when empty.
        head != 0 && unsafe { *(head as *const usize) } != head
    }

    fn order(self, order: u32, value: usize) {
        // SAFETY: the lender is parked, and what ran with its thread-locals is stopped.
        unsafe {
            (*super::tls::slots_at(super::tls::thread_pointer_of(self.handle))).bubble.set(0)
        };
        self.post().value.store(value, SeqCst);
        let word = &raw const self.post().order;
        self.post().order.store(order, SeqCst);
        kernel::futex_wake(word);
    }

    /// Ends the real thread with this result. Nothing may be running on its stack.
    pub fn exit(self, result: usize) {
        self.order(EXIT, result);
    }

    /// Waits up to `limit` for the kernel to finish with a lender that was told to exit, and returns
    /// whether it has.
    pub fn await_exit(self, limit: u64) -> bool {
        let (process, began) = (kernel::process_id(), kernel::real_now());
        // SAFETY: signal zero only checks that the thread exists.
        while unsafe { raw!(SYS_tgkill, process, self.id, 0) } == 0 {
            if kernel::real_now() - began > limit {
                return false;
            }
            kernel::poll_one(-1, 0, 1);
        }
        true
    }

    /// Makes the real thread go on with the bubble's thread, which has been switched away from.
    pub fn carry_on(self, stack_pointer: usize) {
        self.order(CARRY_ON, stack_pointer);
    }

    /// Ends a thread that its lender has carried on.
    ///
    /// # Safety
    /// The caller is that thread, and has nothing left to drop.
    pub unsafe fn go_home(self, result: usize) -> ! {
        self.post().value.store(result, SeqCst);
        let (mut unused, home) = (0, self.post().home.load(SeqCst));
        if home == 0 {
            // It is the only thread of a forked child, which has no lenders.
            std::process::exit(0);
        }
        // SAFETY: `lend` saved `home` when it was told to carry on.
        unsafe { arch::switch_stacks(&raw mut unused, home) };
        unreachable!("nothing switches back to an ended thread")
    }
}
