//! What is done once for the process, and what a new process must not inherit.

use super::gate::{enter, leave, with_engine};
use crate::engine::carrier::{Carrier, watchdog};
use crate::engine::core::Handle;
use crate::heap;
use crate::sys::objects::Objects;
use crate::sys::{actions, arch, kernel, tls, traps};
use std::sync::Once;

/// A system call number that no kernel has. The first copy of synctest to get it answers.
pub const IDENTIFY: i64 = 0x5379_6E63;

static PREPARED: Once = Once::new();

fn identity() -> usize {
    &raw const PREPARED as usize
}

/// Whether this copy of synctest comes first in the process's symbol order, and so does the work.
pub fn is_first_copy() -> bool {
    ask_first_copy(0) == identity()
}

/// The layout of the page that the first copy can share. An earlier release gives another number.
pub fn layout_of_first_copy() -> u64 {
    ask_first_copy(1) as u64
}

/// The answer of this copy to [`IDENTIFY`].
pub fn identify(question: usize) -> usize {
    if question == 1 { crate::engine::tree::LAYOUT as usize } else { identity() }
}

fn ask_first_copy(question: usize) -> usize {
    type Call = unsafe extern "C" fn(i64, usize) -> usize;
    // SAFETY: every process has a `syscall`, and the number takes no pointers.
    unsafe {
        let first = libc::dlsym(libc::RTLD_DEFAULT, c"syscall".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Call>(first)(IDENTIFY, question)
    }
}

/// Takes the one thread of a forked child out of its parent's bubble.
///
/// # Safety
/// The caller is that thread, and borrows nothing of the engine.
pub unsafe extern "C" fn in_forked_child() {
    // SAFETY: the caller's promise.
    unsafe { heap::recover_after_fork() };
    // SAFETY: no other thread is left to use the engine, and this one only reads its mask.
    if let Some(mut handle) = Carrier::current().map(|carrier| unsafe { Handle::of(carrier) }) {
        kernel::swap_mask(Some(handle.signals().mask()));
        // Its hidden descriptors would keep the parent's files open.
        handle.world.descriptors.close_hidden();
    }
    super::descendants::forget_parent();
    traps::release_counter();
    Carrier::forget_all();
    watchdog::forget();
}

/// Does what every bubble of the process needs done first. A forked child inherits it.
pub fn prepare() {
    extern "C" fn before_fork() {
        with_engine(|engine| engine.world.before_child());
    }
    PREPARED.call_once(|| {
        arch::probe_cpu();
        Objects::get();
        actions::install();
        #[cfg(target_arch = "aarch64")]
        crate::sys::detours::install();
        // SAFETY: the three are plain functions that live for ever.
        unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_forked_child)) };
    });
}

/// Runs `start`, which starts another program, so that the program runs untouched: with
/// the calling thread's own signal mask, and with no trap on the counter, which would crash it.
pub fn without_traps<T>(start: impl FnOnce() -> T) -> T {
    start_untouched(false, start)
}

/// As [`without_traps`], for an exec. The new program also gets the thread's pending signals.
pub fn replacing_program<T>(exec: impl FnOnce() -> T) -> T {
    start_untouched(true, exec)
}

fn start_untouched<T>(is_exec: bool, start: impl FnOnce() -> T) -> T {
    let Some(mut handle) = enter() else {
        traps::release_counter();
        return start();
    };
    handle.world.before_child();
    if is_exec {
        handle.signals().lend_for_exec();
    }
    let carriers_mask = kernel::swap_mask(Some(handle.signals().mask()));
    traps::release_counter();
    let result = if is_exec { handle.world.descriptors.across_exec(start) } else { start() };
    let errno = kernel::errno();
    kernel::swap_mask(Some(carriers_mask));
    if is_exec {
        handle.signals().end_loan_for_exec();
    }
    traps::trap_counter();
    leave(handle);
    kernel::set_errno(errno);
    result
}

/// Runs a function of libc that starts threads or processes, and that may block. While the calling
/// thread runs in it, the kernel thread is as they should inherit it: see [`before_starting`].
pub fn starting_others<T>(start: impl FnOnce() -> T) -> T {
    /// Its drop runs if the thread is cancelled too.
    struct Starting;
    impl Drop for Starting {
        fn drop(&mut self) {
            let errno = kernel::errno();
            tls::slots().starts_others.set(false);
            with_engine(after_starting);
            kernel::set_errno(errno);
        }
    }
    let is_outermost = with_engine(|handle| {
        before_starting(handle);
        !tls::slots().starts_others.replace(true)
    });
    let _starting = match is_outermost {
        Some(true) => Some(Starting),
        Some(false) => None,
        None => {
            traps::release_counter();
            None
        }
    };
    start()
}

/// Gives the kernel thread the current thread's own mask, and no trap on the counter.
pub fn before_starting(handle: &mut Handle) {
    traps::release_counter();
    handle.signals().share_own_mask();
}

/// Makes the kernel thread fit for all of the bubble's threads again.
pub fn after_starting(handle: &mut Handle) {
    traps::trap_counter();
    handle.signals().stop_sharing_own_mask();
}
