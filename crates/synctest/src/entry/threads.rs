//! The thread functions of `<pthread.h>`.

use super::{is_in_bubble, or_real, replace, system_calls, untyped_call};
use crate::calls::pthread::{Limit, threads};
use crate::calls::{FORWARD, in_bubble};
use crate::engine::{
    carrier::waiters, exit_thread, outside::family::start_outside, threads::Routine,
};
use crate::model::ROOT;
use crate::sys::destructors;
use std::ffi::CStr;

unsafe fn join(handle: usize, result: usize, limit: Option<Limit>) -> isize {
    // SAFETY: the program has made this call, and answers for its arguments.
    unsafe {
        let outcome =
            in_bubble(limit.is_some(), |engine| threads::join(engine, handle as _, result, limit));
        if outcome == FORWARD {
            waiters::claim(handle as _);
        }
        outcome
    }
}

replace! {
    fn pthread_create(handle, attributes, routine, argument) {
        let routine = std::mem::transmute::<usize, Routine>(routine);
        let result = in_bubble(false, |engine| threads::create(engine, handle, attributes, routine, argument));
        or_real!(result, start_outside(handle, attributes, routine, argument) as isize)
    }
    fn pthread_join(handle, result) { or_real!(join(handle, result, Some(Limit::NONE)), real!()) }
    fn pthread_tryjoin_np(handle, result) { or_real!(join(handle, result, None), real!()) }
    fn pthread_timedjoin_np(handle, result, time) { or_real!(join(handle, result, Some(Limit(libc::CLOCK_REALTIME, time))), real!()) }
    fn pthread_clockjoin_np(handle, result, clock, time) { or_real!(join(handle, result, Some(Limit(clock as i32, time))), real!()) }
    fn pthread_detach(handle) {
        or_real!(in_bubble(false, |engine| threads::detach(engine, handle as _)), {
            waiters::claim(handle as _);
            real!()
        })
    }
    fn pthread_exit(result) { exit_thread(result) }
    fn pthread_cancel(handle) { or_real!(in_bubble(false, |engine| threads::cancel(engine, handle as _)), real!()) }
    fn pthread_testcancel() { or_real!(in_bubble(true, |_| 0), real!()) }
    fn pthread_key_create(key, destructor) {
        let result = real!();
        if result as i32 == 0 {
            destructors::note_key(*(key as *const libc::pthread_key_t), destructor);
        }
        result
    }
    fn pthread_setname_np(handle, name) {
        let short = CStr::from_ptr(name as *const _).to_bytes();
        // std cuts a name short for the kernel, and a report should have all of it.
        let is_cut = is_in_bubble() && short.len() == threads::LONGEST_NAME && handle as libc::pthread_t == libc::pthread_self();
        let thread = is_cut.then(std::thread::current);
        let whole = thread.as_ref().and_then(|thread| thread.name()).map(str::as_bytes).filter(|whole| whole.starts_with(short));
        let result = in_bubble(false, |engine| match engine.threads().find(handle as _) {
            Some(id) if id != ROOT && short.len() <= threads::LONGEST_NAME => {
                threads::set_name(engine, id, whole.unwrap_or(short));
                0
            }
            _ => FORWARD,
        });
        or_real!(result, real!())
    }
    fn pthread_getname_np(handle, buffer, length) {
        let result = in_bubble(false, |engine| match engine.threads().find(handle as _) {
            Some(id) if length > threads::LONGEST_NAME => threads::get_name(engine, id, buffer),
            _ => FORWARD,
        });
        or_real!(result, real!())
    }
    fn pthread_setaffinity_np(handle, size, set) {
        crate::engine::with_engine(|engine| engine.threads().find(handle as _).map(|id| engine.threads[id].reusable = None));
        real!()
    }
}

system_calls! {
    gettid() => SYS_gettid();
    prctl(a, b, c, d, e) => SYS_prctl(a, b, c, d, e);
    setpriority(a, b, c) => SYS_setpriority(a, b, c);
    sched_setaffinity(a, b, c) => SYS_sched_setaffinity(a, b, c);
}

/// Zero names the calling thread, if `which` is `PRIO_PROCESS`. In a bubble that means its lender.
unsafe fn own_thread(which: usize, thread: usize) -> usize {
    or_real!(
        if (which as i32, thread as i32) == (0, 0) {
            // SAFETY: takes no arguments.
            unsafe { untyped_call!(SYS_gettid()) }
        } else {
            FORWARD
        },
        thread as isize
    ) as usize
}

replace! {
    fn getpriority(which, who) { crate::sys::next::next!(getpriority(which, own_thread(which, who)) -> isize) }
    fn sched_getaffinity(thread, size, set) { crate::sys::next::next!(sched_getaffinity(own_thread(0, thread), size, set) -> isize) }
}
