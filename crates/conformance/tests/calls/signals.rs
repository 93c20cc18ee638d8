//! Sending, masking and handling signals.

use crate::handlers::*;
use crate::tools::*;
use std::os::unix::thread::JoinHandleExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

cases!(
    sending_to_oneself,
    masks_belong_to_threads,
    masking_everything,
    a_thread_gets_its_own_signal,
    the_process_gets_it_in_an_unmasked_thread,
    pending_signals_merge_or_queue,
    details_reach_the_handler,
    handler_flags,
    a_handler_may_block,
    ignored_signals_interrupt_nothing,
    alternate_stacks,
    a_handler_may_block_on_its_alternate_stack,
    broken_pipe,
    a_blocked_signal_from_a_call_ends_nothing,
    a_handlers_mask_is_its_threads_alone,
    any_signal_can_be_handled,
);

unsafe fn sending_to_oneself() {
    catch(SIGUSR1, 0);
    call!(raise(SIGUSR1), caught(), kill(getpid(), SIGUSR1), caught());
    call!(pthread_kill(pthread_self(), SIGUSR1), caught());
    call!(syscall(SYS_tgkill, getpid(), gettid(), SIGUSR1), caught());
    call!(raise(0), raise(99), kill(getpid(), 0), pthread_kill(pthread_self(), 99));
    see!(elsewhere(|| (raise(SIGUSR1), caught())), caught());
    call!(sigaction(SIGKILL, new(), null_mut()), sigaction(99, null(), new()));
}

unsafe fn masks_belong_to_threads() {
    let (input, output) = new_pipe();
    mask(SIG_BLOCK, &[SIGUSR1]);
    let other = blocked(|| {
        let inherited = is_masked(SIGUSR1);
        mask(SIG_SETMASK, &[SIGUSR2]);
        get(input, 1);
        (inherited, is_masked(SIGUSR1), is_masked(SIGUSR2))
    });
    see!(is_masked(SIGUSR1), is_masked(SIGUSR2));
    put(output, 1);
    see!(other.join().unwrap(), elsewhere(|| is_masked(SIGUSR2)));
    call!(pthread_sigmask(99, set_of(&[]), null_mut()), sigprocmask(99, set_of(&[]), null_mut()));
}

unsafe fn masking_everything() {
    let all = new();
    sigfillset(all);
    call!(sigprocmask(SIG_SETMASK, all, null_mut()));
    see!((1..=SIGRTMAX()).filter(|&signal| !is_masked(signal)).collect::<Vec<_>>());
    expires!(inline_sleep());
}

unsafe fn a_thread_gets_its_own_signal() {
    catch(SIGUSR1, 0);
    let id = AtomicI32::new(0);
    let pauser = || (id.store(gettid(), SeqCst), pause(), caught());
    let target = blocked(pauser);
    call!(pthread_kill(target.as_pthread_t(), 0), pthread_kill(target.as_pthread_t(), SIGUSR1));
    see!(target.join().unwrap());
    let target = blocked(pauser);
    call!(syscall(SYS_tgkill, getpid(), id.load(SeqCst), SIGUSR1));
    see!(target.join().unwrap(), caught());
}

unsafe fn the_process_gets_it_in_an_unmasked_thread() {
    catch(SIGUSR1, 0);
    let willing = blocked(|| (pause(), caught()));
    mask(SIG_BLOCK, &[SIGUSR1]);
    call!(kill(getpid(), SIGUSR1));
    see!(willing.join().unwrap(), caught());
    call!(kill(getpid(), SIGUSR1));
    see!(is_pending(SIGUSR1), elsewhere(|| (mask(SIG_UNBLOCK, &[SIGUSR1]), caught())));
    see!(is_pending(SIGUSR1));
}

unsafe fn pending_signals_merge_or_queue() {
    for signal in [SIGUSR1, SIGRTMIN() + 1] {
        catch(signal, 0);
        mask(SIG_BLOCK, &[signal]);
        call!(raise(signal), raise(signal), raise(signal));
        see!(caught(), is_pending(signal), elsewhere(|| is_pending(signal)));
        mask(SIG_UNBLOCK, &[signal]);
        see!(caught(), is_pending(signal));
    }
}

unsafe fn details_reach_the_handler() {
    static DETAILS: Mutex<[i64; 4]> = Mutex::new([0; 4]);
    unsafe extern "C" fn note(_: c_int, info: *mut siginfo_t, context: *mut c_void) {
        let info = *info;
        let sound = info.si_pid() == getpid() && !context.is_null();
        let value = info.si_value().sival_ptr as i64;
        *DETAILS.lock().unwrap() = [info.si_signo.into(), info.si_code.into(), sound.into(), value];
    }
    handle(SIGUSR1, SA_SIGINFO, note as *const ());
    let (value, details) = (sigval { sival_ptr: 7 as _ }, || *DETAILS.lock().unwrap());
    see!(raise(SIGUSR1), details(), kill(getpid(), SIGUSR1), details());
    see!(sigqueue(getpid(), SIGUSR1, value), details());
    see!(pthread_sigqueue(pthread_self(), SIGUSR1, value), details());
}

unsafe fn handler_flags() {
    /// glibc adds this flag for the kernel, and a bubble does not report it.
    const SA_RESTORER: c_int = 0x0400_0000;
    static MASKED: AtomicBool = AtomicBool::new(false);
    unsafe extern "C" fn note(signal: c_int) {
        MASKED.store(is_masked(signal), SeqCst);
    }
    for flags in [0, SA_NODEFER, SA_RESETHAND, SA_RESTART | SA_ONSTACK] {
        handle(SIGUSR1, flags, note as *const ());
        let action = new::<sigaction>();
        call!(raise(SIGUSR1), sigaction(SIGUSR1, null(), action));
        see!(MASKED.load(SeqCst), is_masked(SIGUSR1));
        see!(
            (*action).sa_sigaction == note as *const () as usize,
            (*action).sa_flags & !SA_RESTORER
        );
    }
    see!(signal(SIGUSR2, SIG_IGN), signal(SIGUSR2, SIG_DFL));
}

unsafe fn a_handler_may_block() {
    unsafe extern "C" fn nap(_: c_int) {
        nanosleep(&spec(BRIEF), null_mut());
    }
    handle(SIGUSR1, 0, nap as *const ());
    expires!(raise(SIGUSR1));
    let target = blocked(|| outcome!(sleep(3600) > 0));
    expires!((pthread_kill(target.as_pthread_t(), SIGUSR1), target.join().unwrap()).0);
}

unsafe fn ignored_signals_interrupt_nothing() {
    let ((input, output), own) = (new_pipe(), pthread_self());
    signal(SIGUSR1, SIG_IGN);
    for signal in [SIGUSR1, SIGWINCH, SIGCHLD] {
        woken!(get(input, 1), (pthread_kill(own, signal), settle(), put(output, 1)));
    }
    catch(SIGUSR2, 0);
    mask(SIG_BLOCK, &[SIGUSR2]);
    woken!(get(input, 1), (pthread_kill(own, SIGUSR2), settle(), put(output, 1)));
    signal(SIGUSR2, SIG_IGN);
    see!(is_pending(SIGUSR2));
}

unsafe fn alternate_stack() -> stack_t {
    let stack = new();
    assert_eq!(sigaltstack(null(), stack), 0);
    *stack
}

unsafe fn alternate_stacks() {
    static FLAGS: AtomicI32 = AtomicI32::new(-1);
    static INSIDE: AtomicBool = AtomicBool::new(false);
    unsafe extern "C" fn note(_: c_int) {
        let stack = alternate_stack();
        let depth = (&raw const stack).addr().wrapping_sub(stack.ss_sp.addr());
        FLAGS.store(stack.ss_flags, SeqCst);
        INSIDE.store(depth < stack.ss_size, SeqCst);
    }
    let stack = stack_t { ss_sp: bytes(1 << 20), ss_flags: 0, ss_size: 1 << 20 };
    call!(sigaltstack(&stack_t { ss_size: 1, ..stack }, null_mut()));
    call!(sigaltstack(&stack, null_mut()));
    see!(elsewhere(|| alternate_stack().ss_sp == stack.ss_sp));
    see!(alternate_stack().ss_sp == stack.ss_sp);
    for flags in [SA_ONSTACK, 0] {
        handle(SIGUSR1, flags, note as *const ());
        see!(raise(SIGUSR1), FLAGS.load(SeqCst), INSIDE.load(SeqCst));
    }
    call!(sigaltstack(&stack_t { ss_flags: SS_DISABLE, ..stack }, null_mut()));
    see!(alternate_stack().ss_flags);
}

unsafe fn a_handler_may_block_on_its_alternate_stack() {
    static PIPE: AtomicI32 = AtomicI32::new(0);
    unsafe extern "C" fn await_a_byte(_: c_int) {
        let kept = std::hint::black_box([7_u8; 8192]);
        call!(get(PIPE.load(SeqCst), 1), std::hint::black_box(&kept).iter().all(|&byte| byte == 7));
    }
    let (input, output) = new_pipe();
    PIPE.store(input, SeqCst);
    handle(SIGUSR1, SA_ONSTACK, await_a_byte as *const ());
    catch(SIGUSR2, SA_ONSTACK);
    let handling = blocked(|| {
        sigaltstack(&stack_t { ss_sp: bytes(1 << 20), ss_flags: 0, ss_size: 1 << 20 }, null_mut());
        raise(SIGUSR1)
    });
    call!(raise(SIGUSR2), caught());
    put(output, 1);
    see!(handling.join().unwrap());
}

unsafe fn broken_pipe() {
    let (near, far) = unix_pair(SOCK_STREAM);
    catch(SIGPIPE, 0);
    close(far);
    elsewhere(|| call!(put(near, 1), caught(), send(near, bytes(1), 1, MSG_NOSIGNAL), caught()));
    mask(SIG_BLOCK, &[SIGPIPE]);
    call!(put(near, 1), caught(), is_pending(SIGPIPE));
    call!(sigtimedwait(set_of(&[SIGPIPE]), null_mut(), &ZERO));
}

unsafe fn a_blocked_signal_from_a_call_ends_nothing() {
    let ((input, output), file) = (new_pipe(), creat(c"file".as_ptr(), 0o600));
    close(input);
    signal(SIGPIPE, SIG_DFL);
    elsewhere(|| {
        mask(SIG_BLOCK, &[SIGPIPE, SIGXFSZ]);
        let stream = fdopen(output, c"w".as_ptr());
        call!(put(output, 1), is_pending(SIGPIPE), fputc(0, stream), fflush(stream));
        let limit = rlimit { rlim_cur: 1 << 30, rlim_max: RLIM_INFINITY };
        call!(setrlimit(RLIMIT_FSIZE, &limit), ftruncate(file, 1 << 31), is_pending(SIGXFSZ));
    });
    see!(status_of(forked(|| put(output, 1) as c_int)));
}

unsafe fn a_handlers_mask_is_its_threads_alone() {
    static PIPE: AtomicI32 = AtomicI32::new(0);
    unsafe extern "C" fn await_a_byte(_: c_int) {
        get(PIPE.load(SeqCst), 1);
    }
    let (input, output) = new_pipe();
    PIPE.store(input, SeqCst);
    catch(SIGUSR2, 0);
    let sa_sigaction = await_a_byte as *const () as usize;
    let action = sigaction { sa_sigaction, sa_mask: *set_of(&[SIGUSR2]), ..*new() };
    sigaction(SIGUSR1, &action, null_mut());
    let handling = blocked(|| (raise(SIGUSR1), caught()));
    call!(raise(SIGUSR2), caught(), pthread_kill(handling.as_pthread_t(), SIGUSR2), put(output, 1));
    see!(handling.join().unwrap());
}

/// Among them are the signals that the engine uses itself.
unsafe fn any_signal_can_be_handled() {
    let standard = (1..=SIGSYS).filter(|signal| ![SIGKILL, SIGSTOP].contains(signal));
    for signal in standard.chain(SIGRTMIN()..=SIGRTMAX()) {
        catch(signal, 0);
        see!((signal, raise(signal), caught()));
    }
    expires!(inline_sleep());
}

/// Sleeps for `BRIEF` without going through libc.
fn inline_sleep() -> bool {
    use rustix::thread::{NanosleepRelativeResult, nanosleep};
    matches!(nanosleep(&BRIEF.try_into().unwrap()), NanosleepRelativeResult::Ok)
}
