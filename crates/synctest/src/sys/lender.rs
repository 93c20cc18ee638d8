//! Real threads that lend their stack and thread-local storage to a bubble.
//!
//! ```text
//! | descriptor, thread-locals | lend(), parked | gap | alternate stack | the bubble's thread ... | guard |
//! ```
//!
//! A lender shares its thread-locals, `errno` included, with the thread that runs on the carrier.
//! So it parks with raw system calls alone, and with every signal blocked but the one that glibc
//! uses to change user and group ids, whose frame fits in the gap.

use super::actions::bit;
use super::arch::{self, Context};
use super::attributes::Attributes;
use super::kernel::{self, raw};
use super::next::next;
use super::traps;
use crate::model::NEVER;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, Ordering::SeqCst};

const SIGSETXID: i32 = 33;
/// A read of the counter may still trap in a new thread.
const QUIET: u64 = !bit(SIGSETXID) & !bit(libc::SIGSEGV);
const GAP: usize = 16 << 10;
/// Only [std's threads](super::std_threads) get one. It is no smaller than the one that std would map.
pub const ALTERNATE_STACK: usize = 16 << 10;

const PARKED: u32 = 0;
const EXIT: u32 = 1;
const CARRY_ON: u32 = 2;
const RUN: u32 = 3;

/// Lives in the lender's own frame.
struct Post {
    order: AtomicU32,
    /// What to return from the thread, the stack pointer to go on at, or the address of a [`Job`].
    value: AtomicUsize,
    /// The lender's own stack pointer while it runs the bubble's thread.
    home: AtomicUsize,
    /// The top of the stack that it lends.
    top: usize,
    id: i32,
    /// The head of the list of robust mutexes that the thread holds.
    robust_list: usize,
    /// Whether a thread has run on it.
    has_served: AtomicBool,
}

/// Work that a lender does itself.
#[repr(C)]
struct Job<T> {
    /// Takes the address of this job.
    start: unsafe fn(usize),
    work: fn(&T),
    data: T,
}

/// A lender that is parked, or at a job. To give it its last order uses this up.
pub struct Lender {
    post: *const Post,
    pthread: libc::pthread_t,
}

/// A lender that has been told to exit.
pub struct Exiting {
    pthread: libc::pthread_t,
    id: i32,
}

/// A thread's way back to its lender.
#[derive(Clone, Copy)]
pub struct Home(*const Post);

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

extern "C" fn lend(greeting: usize) -> usize {
    kernel::swap_mask(Some(QUIET));
    traps::release_counter();
    #[cfg(sanitizer)]
    let _memory = super::sanitizer::ThreadMemory::register();
    let (mut robust_list, mut length) = (0_usize, 0_usize);
    // SAFETY: both results are words.
    unsafe { raw!(SYS_get_robust_list, 0, &raw mut robust_list, &raw mut length) };
    let (order, value, home) = (AtomicU32::new(PARKED), AtomicUsize::new(0), AtomicUsize::new(0));
    let (id, has_served) = (kernel::thread_id(), AtomicBool::new(false));
    let top = super::stack::pointer() - GAP;
    let post = Post { order, value, home, top, id, robust_list, has_served };
    // SAFETY: the creator keeps the greeting until `arrived` is set, and it is not used after.
    let arrived = unsafe {
        let greeting = &*(greeting as *const Greeting);
        greeting.post.store((&raw const post).cast_mut(), SeqCst);
        let arrived = &raw const greeting.arrived;
        (*arrived).store(1, SeqCst);
        arrived
    };
    kernel::futex_wake(arrived);
    loop {
        match post.order.load(SeqCst) {
            PARKED => kernel::futex_wait(&post.order, PARKED, NEVER),
            RUN => {
                let job = post.value.load(SeqCst);
                // SAFETY: `run` has put a job there, which begins with the function for its type.
                unsafe { (*(job as *const unsafe fn(usize)))(job) };
                post.order.store(PARKED, SeqCst);
            }
            _ => break,
        }
    }
    if post.order.load(SeqCst) == CARRY_ON {
        // SAFETY: `carry_on` gave a saved stack pointer that the carrier will not use again.
        unsafe { arch::switch_stacks(post.home.as_ptr(), post.value.load(SeqCst)) };
    }
    post.value.load(SeqCst)
}

/// Makes room for thousands of parked lenders. Since Linux 6.17 a process has its own table of futex
/// waiters, with only four slots for each core, and a wake walks a whole slot. See PR_FUTEX_HASH(2const).
#[cold]
pub fn expect_many() {
    const PR_FUTEX_HASH: usize = 78;
    const SET_SLOTS: usize = 1;
    // SAFETY: takes no pointers. An older kernel refuses it, and has one large table for all processes.
    unsafe { raw!(SYS_prctl, PR_FUTEX_HASH, SET_SLOTS, 1 << 13, 0) };
}

/// Puts back what the last thread to use this lender may have changed in libc.
fn reset_libc_state() {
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
    pub fn start(
        attributes: &Attributes,
        call: impl FnOnce(&mut dyn FnMut() -> i32) -> i32,
    ) -> Result<Self, i32> {
        let (greeting, mut pthread) = (Greeting::default(), 0);
        // SAFETY: the attributes are valid, and the greeting outlives its use.
        let failure = call(&mut || unsafe {
            next!(pthread_create(&raw mut pthread, attributes.for_lender(), lend as *const (), &raw const greeting) -> i32)
        });
        if failure != 0 {
            return Err(failure);
        }
        while greeting.arrived.load(SeqCst) == 0 {
            kernel::futex_wait(&greeting.arrived, 0, NEVER);
        }
        Ok(Self { post: greeting.post.load(SeqCst), pthread })
    }

    #[inline(always)]
    fn post(&self) -> &Post {
        // SAFETY: the lender has not had its last order, so its frame is live.
        unsafe { &*self.post }
    }

    #[inline(always)]
    pub fn pthread(&self) -> libc::pthread_t {
        self.pthread
    }

    #[inline(always)]
    pub fn thread_id(&self) -> i32 {
        self.post().id
    }

    #[inline(always)]
    pub fn home(&self) -> Home {
        Home(self.post)
    }

    /// The top of the stack that it lends, for a thread to use as its alternate stack.
    pub fn alternate_stack(&self) -> libc::stack_t {
        let ss_sp = (self.post().top - ALTERNATE_STACK) as *mut _;
        libc::stack_t { ss_sp, ss_flags: 0, ss_size: ALTERNATE_STACK }
    }

    /// A thread that will start at `entry`, with this lender's thread-locals, and on its stack but
    /// for the top `reserved` bytes.
    ///
    /// # Safety
    /// No thread is on that stack.
    pub unsafe fn context(&self, entry: extern "C" fn() -> !, reserved: usize) -> Context {
        let thread_pointer = super::tls::thread_pointer_of(self.pthread);
        // SAFETY: the caller's promise, and the parked lender uses nothing below the gap.
        unsafe { arch::prepare(self.post().top - reserved, entry, thread_pointer) }
    }

    /// Has the lender run `work` and park again. The data moves to its stack, and lasts as long as it does.
    ///
    /// # Safety
    /// It is parked, and has never had a thread. It gets no other order until it has parked again.
    pub unsafe fn run<T: Sync>(&self, data: T, work: fn(&T)) -> *const T {
        unsafe fn start<T>(job: usize) {
            // SAFETY: `lend` passes the address of a job of this type.
            let job = unsafe { &*(job as *const Job<T>) };
            (job.work)(&job.data);
        }
        let post = self.post();
        let address =
            (post.top - ALTERNATE_STACK - size_of::<Job<T>>()) & !(align_of::<Job<T>>() - 1);
        let job = address as *mut Job<T>;
        // SAFETY: no thread uses that part of the stack, and the lender's own frames stay above it.
        let data = unsafe {
            job.write(Job { start: start::<T>, work, data });
            &raw const (*job).data
        };
        post.value.store(address, SeqCst);
        post.order.store(RUN, SeqCst);
        kernel::futex_wake(&post.order);
        data
    }

    pub fn is_parked(&self) -> bool {
        self.post().order.load(SeqCst) == PARKED
    }

    /// Whether the thread holds a robust mutex, which only a real exit releases.
    pub fn holds_robust_mutex(&self) -> bool {
        let head = self.post().robust_list;
        // SAFETY: the head lies in the thread's descriptor, and points to itself when empty.
        head != 0 && unsafe { *(head as *const usize) } != head
    }

    /// # Safety
    /// The thread that has the lender's thread-locals is stopped for good, as far as the carrier goes.
    unsafe fn order(self, order: u32, value: usize) {
        // SAFETY: the caller's promise. The post is not touched once the order can be seen.
        unsafe {
            (*super::tls::slots_at(super::tls::thread_pointer_of(self.pthread))).bubble.clear();
            (*self.post).value.store(value, SeqCst);
            let word = &raw const (*self.post).order;
            (*word).store(order, SeqCst);
            kernel::futex_wake(word);
        }
    }

    /// Ends the real thread with this result.
    ///
    /// # Safety
    /// Nothing runs on its stack or with its thread-locals, now or later.
    pub unsafe fn exit(self, result: usize) -> Exiting {
        let exiting = Exiting { pthread: self.pthread, id: self.thread_id() };
        // SAFETY: the caller's promise.
        unsafe { self.order(EXIT, result) };
        exiting
    }

    /// Ends the real thread, which nothing will join. It is detached first, because `pthread_detach`
    /// reads the thread's descriptor after it has let an exiting thread free that.
    ///
    /// # Safety
    /// As for [`Self::exit`], and the thread is still joinable.
    pub unsafe fn exit_detached(self) {
        // SAFETY: the caller's promise.
        unsafe {
            next!(pthread_detach(self.pthread) -> i32);
            self.order(EXIT, 0);
        }
    }

    /// Makes the real thread go on with the bubble's thread.
    ///
    /// # Safety
    /// That thread stopped with this stack pointer, and the carrier will not switch to it again.
    pub unsafe fn carry_on(self, stack_pointer: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.order(CARRY_ON, stack_pointer) };
    }
}

impl Exiting {
    pub fn pthread(&self) -> libc::pthread_t {
        self.pthread
    }

    /// Waits up to `limit` for the kernel to finish with it, and returns whether it has.
    pub fn await_exit(&self, limit: u64) -> bool {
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
}

impl Home {
    /// Clears away what an earlier thread left in the lender's thread-locals.
    ///
    /// # Safety
    /// The caller is the lender's new thread, and has run none of the program's code.
    pub unsafe fn move_in(self) {
        // SAFETY: the caller's promise, by which the lender is parked.
        unsafe {
            if (*self.0).has_served.swap(true, SeqCst) {
                super::objects::reset_thread_locals();
                reset_libc_state();
            }
        }
    }

    /// Ends a thread that its lender has carried on.
    ///
    /// # Safety
    /// The caller is that thread, and has nothing left to drop.
    pub unsafe fn go(self, result: usize) -> ! {
        // SAFETY: the lender's frame is live until this thread switches back to it.
        let post = unsafe { &*self.0 };
        post.value.store(result, SeqCst);
        let (mut unused, home) = (0, post.home.load(SeqCst));
        if home == 0 {
            // It is the only thread of a forked child, which has no lenders.
            std::process::exit(0);
        }
        // SAFETY: `lend` saved `home` when it was told to carry on.
        unsafe { arch::switch_stacks(&raw mut unused, home) };
        unreachable!("nothing switches back to an ended thread")
    }
}
