//! What a new thread is given by its attributes, and what it inherits.

use crate::handlers::*;
use crate::tools::*;

cases!(own_mask, small_own_stack, detach_state, own_affinity, inherited_settings, own_policy);

// SAFETY: this is glibc's declaration.
unsafe extern "C" {
    fn pthread_attr_getdetachstate(attributes: *const pthread_attr_t, state: *mut c_int) -> c_int;
}

const CPUS: usize = size_of::<cpu_set_t>();
const IOPRIO_WHO_PROCESS: c_int = 1;
const IOPRIO_IDLE: c_int = 3 << 13;

unsafe fn attributes() -> *mut pthread_attr_t {
    let attributes = new();
    pthread_attr_init(attributes);
    attributes
}

/// Runs `body` on a thread with these attributes.
unsafe fn run_with(attributes: *const pthread_attr_t, mut body: &mut dyn FnMut()) {
    extern "C" fn call(body: *mut c_void) -> *mut c_void {
        // SAFETY: `run_with` passes its closure, and waits.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() };
        null_mut()
    }
    let thread = new();
    // A line in the transcript here would race with those of the new thread.
    assert_eq!(pthread_create(thread, attributes, call, (&raw mut body).cast()), 0);
    call!(pthread_join(*thread, null_mut()));
}

unsafe fn own_mask() {
    // glibc has had it since 2.32.
    let found = dlsym(RTLD_DEFAULT, c"pthread_attr_setsigmask_np".as_ptr());
    let set_mask: Option<extern "C" fn(*mut pthread_attr_t, *const sigset_t) -> c_int> =
        std::mem::transmute(found);
    let attributes = attributes();
    see!(set_mask.map(|set_mask| set_mask(attributes, set_of(&[SIGUSR1]))));
    mask(SIG_BLOCK, &[SIGUSR2]);
    catch(SIGUSR2, 0);
    raise(SIGUSR2);
    run_with(attributes, &mut || {
        see!(is_masked(SIGUSR1), is_masked(SIGUSR2), raise(SIGUSR2), caught())
    });
    see!(is_masked(SIGUSR1), is_masked(SIGUSR2), elsewhere(|| is_masked(SIGUSR1)));
}

unsafe fn small_own_stack() {
    const GUARD: usize = 256 << 10;
    let least = (sysconf(_SC_THREAD_STACK_MIN) as usize).max(32 << 10);
    for size in [least, 2 * least, 4 * least] {
        let area =
            mmap(null_mut(), size + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        let (stack, attributes) = (area.byte_add(GUARD), attributes());
        call!(
            mprotect(stack, size, PROT_READ | PROT_WRITE),
            pthread_attr_setstack(attributes, stack, size)
        );
        run_with(attributes, &mut || _ = usleep(1000));
    }
}

unsafe fn detach_state() {
    let state = || {
        let (own, state) = (new(), new());
        (pthread_getattr_np(pthread_self(), own), pthread_attr_getdetachstate(own, state), *state)
    };
    let (input, output) = new_pipe();
    std::mem::forget(start(|| {
        see!(state(), pthread_detach(pthread_self()), state());
        put(output, 1);
    }));
    get(input, 1);
}

unsafe fn settings() -> [i64; 4] {
    let cpus = new();
    sched_getaffinity(0, CPUS, cpus);
    let io_priority = syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, 0);
    [
        CPU_COUNT(&*cpus).into(),
        getpriority(PRIO_PROCESS, 0).into(),
        sched_getscheduler(0).into(),
        io_priority,
    ]
}

unsafe fn one_cpu() -> *const cpu_set_t {
    let one = new();
    CPU_SET(sched_getcpu() as usize, &mut *one);
    one
}

unsafe fn own_affinity() {
    let attributes = attributes();
    call!(pthread_attr_setaffinity_np(attributes, CPUS, one_cpu()));
    run_with(attributes, &mut || see!(settings(), elsewhere(|| settings())));
    see!(settings(), elsewhere(|| settings()));
}

unsafe fn inherited_settings() {
    let change = || {
        call!(
            sched_setaffinity(0, CPUS, one_cpu()),
            nice(3),
            sched_setscheduler(0, SCHED_BATCH, new())
        );
        call!(syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_IDLE));
        see!(settings(), elsewhere(|| settings()));
    };
    elsewhere(|| elsewhere(|| ()));
    elsewhere(change);
    see!(settings(), elsewhere(|| settings()));
    change();
}

unsafe fn own_policy() {
    elsewhere(|| {
        call!(pthread_setschedparam(pthread_self(), SCHED_BATCH, new()));
        let attributes = attributes();
        call!(pthread_attr_setinheritsched(attributes, PTHREAD_EXPLICIT_SCHED));
        call!(pthread_attr_setschedpolicy(attributes, SCHED_OTHER));
        run_with(attributes, &mut || see!(settings()));
        see!(elsewhere(|| settings()));
    });
    see!(settings(), elsewhere(|| settings()));
}
