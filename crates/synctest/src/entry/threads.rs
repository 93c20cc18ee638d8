//! The thread functions of `<pthread.h>`, and the calls on a thread's own state.

use super::{is_in_bubble, replace, system_calls, to_pthread};
use crate::calls::args::{Arg, decode};
use crate::calls::pthread::threads;
use crate::calls::{Reply, Stop, serve};
use crate::engine::outside::start_outside;
use crate::engine::threads::{LONGEST_NAME, Routine, Start};
use crate::engine::{carrier::waiters, exit_thread, with_engine};
use crate::sys::attributes::Attributes;
use crate::sys::next::next;
use crate::sys::pthread::Pthread;
use crate::sys::{destructors, std_threads};
use libc::CLOCK_REALTIME;
use std::ffi::CStr;

/// If glibc is to join or detach the thread, tells the bubble that the thread is in.
///
/// # Safety
/// `pthread` is alive or joinable.
#[inline(always)]
unsafe fn claiming(pthread: usize, reply: Reply) -> Reply {
    if matches!(reply, Err(Stop::Forward)) {
        // SAFETY: the caller's promise.
        unsafe { waiters::announce_join(pthread as _) };
    }
    reply
}

/// # Safety
/// The arguments are those of `pthread_clockjoin_np`, or `time` is null.
unsafe fn join(pthread: usize, result: usize, clock: i32, time: usize) -> Reply {
    // SAFETY: the caller's promise.
    unsafe {
        claiming(
            pthread,
            serve(true, |handle| decode!(threads::join(handle, pthread, result, clock, time))),
        )
    }
}

/// Zero names the calling thread, if `which` is `PRIO_PROCESS`. In a bubble that means its lender.
fn own_thread(which: usize, thread: usize) -> usize {
    match (which as i32, thread as i32) {
        (0, 0) => with_engine(|handle| handle.threads().own_thread_id() as usize).unwrap_or(0),
        _ => thread,
    }
}

replace! {
    fn pthread_create(result, attributes, routine, argument) {
        if std_threads::refuses(routine) {
            return libc::EAGAIN as isize;
        }
        let routine = std::mem::transmute::<usize, Routine>(routine);
        let mut reply = Err(Stop::Forward);
        if is_in_bubble() {
            let (attributes, start) = (Attributes::of(attributes as *const _), Start::new(routine, argument));
            reply = serve(false, |handle| threads::create(handle, Arg::decode(result), &attributes, start));
        }
        to_pthread!(reply, start_outside(result, attributes, routine, argument) as isize)
    }
    fn pthread_join(pthread, result) { to_pthread!(join(pthread, result, CLOCK_REALTIME, 0), real!()) }
    fn pthread_timedjoin_np(pthread, result, time) { to_pthread!(join(pthread, result, CLOCK_REALTIME, time), real!()) }
    fn pthread_clockjoin_np(pthread, result, clock, time) { to_pthread!(join(pthread, result, clock as i32, time), real!()) }
    fn pthread_tryjoin_np(pthread, result) {
        let reply = serve(false, |handle| decode!(threads::try_join(handle, pthread, result)));
        to_pthread!(claiming(pthread, reply), real!())
    }
    fn pthread_detach(pthread) {
        let reply = serve(false, |handle| decode!(threads::detach(handle, pthread)));
        to_pthread!(claiming(pthread, reply), real!())
    }
    fn pthread_exit(result) { exit_thread(result) }
    fn pthread_cancel(pthread) { to_pthread!(serve(false, |handle| decode!(threads::cancel(handle, pthread))), real!()) }
    fn pthread_testcancel() { to_pthread!(serve(true, |_| Ok(0)), real!()) }

    // `__pthread_key_create` is left alone, because before glibc 2.34 `dlsym` itself calls it.
    fn pthread_key_create(key, destructor) {
        let result = real!();
        if result as i32 == 0 {
            destructors::note_key(*(key as *const libc::pthread_key_t), destructor);
        }
        result
    }
    fn pthread_key_delete(key) {
        destructors::forget_key(key as _);
        real!()
    }

    fn pthread_setname_np(pthread, name) {
        let (short, pthread) = (CStr::from_ptr(name as *const _).to_bytes(), Pthread::at(pthread));
        // std cuts a name short for the kernel, and a report should have all of it.
        let is_cut = is_in_bubble() && short.len() == LONGEST_NAME && pthread.raw() == Pthread::own().raw();
        let thread = is_cut.then(std::thread::current);
        let whole = thread.as_ref().and_then(|thread| thread.name()).map(str::as_bytes);
        let whole = whole.filter(|whole| whole.starts_with(short)).unwrap_or(short);
        to_pthread!(serve(false, |handle| threads::set_name(handle, pthread, short, whole)), real!())
    }
    fn pthread_getname_np(pthread, buffer, room) {
        to_pthread!(serve(false, |handle| decode!(threads::name_of(handle, pthread, buffer, room))), real!())
    }
    fn pthread_getattr_np(pthread, attributes) {
        let result = real!();
        if result as i32 == 0 && with_engine(|handle| decode!(threads::is_detached(handle, pthread))) == Some(true) {
            libc::pthread_attr_setdetachstate(attributes as *mut _, libc::PTHREAD_CREATE_DETACHED);
        }
        result
    }
    fn pthread_getcpuclockid(pthread, clock) {
        with_engine(|handle| handle.cpu_clocks().make_exact());
        real!()
    }

    fn pthread_setaffinity_np(pthread, size, set) {
        to_pthread!(serve(false, |handle| decode!(threads::before_setting(handle, pthread))), real!())
    }
    fn pthread_setschedparam(pthread, policy, parameters) {
        to_pthread!(serve(false, |handle| decode!(threads::before_setting(handle, pthread))), real!())
    }
    fn pthread_setschedprio(pthread, priority) {
        to_pthread!(serve(false, |handle| decode!(threads::before_setting(handle, pthread))), real!())
    }
    fn getpriority(which, who) { next!(getpriority(which, own_thread(which, who)) -> isize) }
    fn sched_getaffinity(thread, size, set) { next!(sched_getaffinity(own_thread(0, thread), size, set) -> isize) }
    // As glibc's, on the public functions.
    fn nice(increment) {
        if !is_in_bubble() {
            return real!();
        }
        let priority = (getpriority(0, 0) as i32).saturating_add(increment as i32);
        match (setpriority(0, 0, priority as usize) as i32, crate::sys::kernel::errno()) {
            (0, _) => return getpriority(0, 0),
            (_, libc::EACCES) => crate::sys::kernel::set_errno(libc::EPERM),
            _ => {}
        }
        -1
    }
}

system_calls! {
    gettid() => SYS_gettid();
    prctl(a, b, c, d, e) => SYS_prctl(a, b, c, d, e);
    setpriority(a, b, c) => SYS_setpriority(a, b, c);
    sched_setaffinity(a, b, c) => SYS_sched_setaffinity(a, b, c);
    sched_setscheduler | __sched_setscheduler(a, b, c) => SYS_sched_setscheduler(a, b, c);
    sched_getscheduler | __sched_getscheduler(a) => SYS_sched_getscheduler(a);
    sched_setparam(a, b) => SYS_sched_setparam(a, b);
    sched_getparam | __sched_getparam(a, b) => SYS_sched_getparam(a, b);
    sched_setattr(a, b, c) => SYS_sched_setattr(a, b, c);
    sched_getattr(a, b, c, d) => SYS_sched_getattr(a, b, c, d);
    unshare(a) => SYS_unshare(a);
    setns(a, b) => SYS_setns(a, b);
    capset(a, b) => SYS_capset(a, b);
    setfsuid(a) => SYS_setfsuid(a);
    setfsgid(a) => SYS_setfsgid(a);
}
