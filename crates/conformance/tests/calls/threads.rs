//! Starting, joining and naming threads, and their keys.

use crate::tools::*;
use std::ffi::CStr;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

cases!(
    joins,
    detaching,
    stacks,
    identities,
    names,
    keys,
    scheduling_settings,
    settings_stay_with_their_thread
);

// SAFETY: this is glibc's declaration.
unsafe extern "C" {
    fn pthread_clockjoin_np(
        thread: pthread_t,
        result: *mut *mut c_void,
        clock: clockid_t,
        end: *const timespec,
    ) -> c_int;
}

/// Starts a thread that reads `fd` and then returns 42.
unsafe fn reader(fd: c_int, attributes: *const pthread_attr_t) -> pthread_t {
    extern "C" fn body(fd: *mut c_void) -> *mut c_void {
        // SAFETY: the buffer is `get`'s own.
        unsafe { get(fd as c_int, 1) };
        42 as _
    }
    let thread = new();
    call!(pthread_create(thread, attributes, body, fd as _));
    *thread
}

unsafe fn joins() {
    let ((input, output), result) = (new_pipe(), new());
    let thread = reader(input, null());
    call!(pthread_tryjoin_np(thread, result), pthread_join(pthread_self(), result));
    expires!(pthread_timedjoin_np(thread, result, &deadline(CLOCK_REALTIME, BRIEF)));
    let end = || deadline(CLOCK_MONOTONIC, BRIEF);
    expires!(pthread_clockjoin_np(thread, result, CLOCK_MONOTONIC, &end()));
    woken!(pthread_join(thread, result), put(output, 1));
    see!(*result);

    let thread = reader(input, null());
    put(output, 1);
    settle();
    call!(pthread_tryjoin_np(thread, null_mut()));
}

unsafe fn detaching() {
    let ((input, output), attributes) = (new_pipe(), new());
    let thread = reader(input, null());
    call!(pthread_detach(thread), pthread_detach(thread), pthread_join(thread, null_mut()));
    pthread_attr_init(attributes);
    pthread_attr_setdetachstate(attributes, PTHREAD_CREATE_DETACHED);
    let thread = reader(input, attributes);
    call!(pthread_join(thread, null_mut()), put(output, 2));
    settle();
}

unsafe fn stack_of(thread: pthread_t) -> (*mut c_void, usize) {
    let (attributes, base, size) = (new(), new(), new());
    assert_eq!(pthread_getattr_np(thread, attributes), 0);
    pthread_attr_getstack(attributes, base, size);
    (*base, *size)
}

unsafe fn stacks() {
    let ((input, output), attributes) = (new_pipe(), new());
    pthread_attr_init(attributes);
    for size in [128 << 10, 64 << 20, 256 << 10] {
        pthread_attr_setstacksize(attributes, size);
        let thread = reader(input, attributes);
        see!(stack_of(thread).1 >= size);
        call!(put(output, 1), pthread_join(thread, null_mut()));
    }

    let size = 1 << 20;
    let own = mmap(null_mut(), size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_setstack(attributes, own, size);
    let thread = reader(input, attributes);
    see!(stack_of(thread) == (own, size));
    call!(put(output, 1), pthread_join(thread, null_mut()), munmap(own, size));

    see!(elsewhere(|| {
        let (local, (base, size)) = (0, stack_of(pthread_self()));
        (base.addr()..base.addr() + size).contains(&(&raw const local).addr())
    }));
}

unsafe fn identities() {
    let (own, (input, output)) = (gettid(), new_pipe());
    let identify = move || (gettid(), get(input, 1), syscall(SYS_gettid), pthread_self(), getpid());
    let threads = [(); 2].map(|()| blocked(identify));
    let handles = threads.each_ref().map(JoinHandleExt::as_pthread_t);
    put(output, 2);
    let [first, second] = threads.map(|thread| thread.join().unwrap());
    see!(first.0 != second.0, first.0 != own, gettid() == own, i64::from(first.0) == first.2);
    see!([first.3, second.3] == handles, first.4 == getpid());
}

unsafe fn name_of(thread: pthread_t) -> &'static CStr {
    let name = bytes(16).cast();
    assert_eq!(pthread_getname_np(thread, name, 16), 0);
    CStr::from_ptr(name)
}

unsafe fn name_by_prctl() -> &'static CStr {
    let name = bytes(16);
    prctl(PR_GET_NAME, name);
    CStr::from_ptr(name.cast())
}

unsafe fn names() {
    let (own, (input, output)) = (pthread_self(), new_pipe());
    call!(pthread_setname_np(own, c"parent".as_ptr()));
    call!(pthread_setname_np(own, c"sixteen letters!".as_ptr()));
    call!(pthread_getname_np(own, bytes(4).cast(), 4));
    let child = blocked(|| {
        let inherited = name_of(pthread_self());
        prctl(PR_SET_NAME, c"a name that gets cut short".as_ptr());
        get(input, 1);
        (inherited, name_by_prctl())
    });
    see!(name_of(own), name_by_prctl(), name_of(child.as_pthread_t()));
    call!(pthread_setname_np(child.as_pthread_t(), c"renamed".as_ptr()), put(output, 1));
    see!(child.join().unwrap(), elsewhere(|| name_by_prctl()));
}

unsafe fn keys() {
    static ROUNDS: AtomicU32 = AtomicU32::new(0);
    /// Its value is the address of its key, which it sets again each time.
    unsafe extern "C" fn destroy(key: *mut c_void) {
        usleep(1000);
        ROUNDS.fetch_add(1, SeqCst);
        pthread_setspecific(*key.cast(), key);
    }
    let key = new();
    call!(pthread_key_create(key, Some(destroy)));
    for _ in 0..3 {
        see!(elsewhere(|| (
            pthread_getspecific(*key).addr(),
            pthread_setspecific(*key, key.cast())
        )));
        see!(ROUNDS.load(SeqCst), pthread_getspecific(*key));
    }
    elsewhere(|| (pthread_setspecific(*key, key.cast()), pthread_key_delete(*key)));
    see!(ROUNDS.load(SeqCst));
}

unsafe fn scheduling_settings() {
    let (input, output) = new_pipe();
    let (thread, cpus, clock) = (reader(input, null()), new(), new());
    call!(
        pthread_getaffinity_np(thread, size_of::<cpu_set_t>(), cpus),
        CPU_COUNT(&*cpus),
        pthread_setaffinity_np(thread, size_of::<cpu_set_t>(), cpus),
        pthread_getschedparam(thread, new(), new()),
        pthread_getcpuclockid(thread, clock),
        clock_gettime(*clock, new()),
        put(output, 1),
        pthread_join(thread, null_mut()),
    );
}

unsafe fn settings_stay_with_their_thread() {
    const CANCEL_DISABLE: c_int = 1;
    // SAFETY: this is glibc's declaration.
    unsafe extern "C" {
        fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    }
    let (cpus, size) = (new::<cpu_set_t>(), size_of::<cpu_set_t>());
    let read =
        || (sched_getaffinity(0, size, cpus), CPU_COUNT(&*cpus), getpriority(PRIO_PROCESS, 0));
    for _ in 0..2 {
        elsewhere(|| {
            let (one, cancel_state) = (new::<cpu_set_t>(), new());
            see!(read(), pthread_setcancelstate(CANCEL_DISABLE, cancel_state), *cancel_state);
            CPU_SET(sched_getcpu() as usize, &mut *one);
            call!(sched_setaffinity(0, size, one), setpriority(PRIO_PROCESS, 0, 19));
            see!(read());
        });
        see!(read());
    }
}
