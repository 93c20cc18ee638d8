//! Waiting for signals, and the calls that they interrupt.

use crate::handlers::*;
use crate::tools::*;

cases!(
    waits,
    suspending,
    signal_descriptor,
    a_signal_descriptor_reads_its_own_threads_signals,
    a_signal_descriptor_wakes_its_own_thread,
    restarts,
    never_restarted,
    a_signal_from_a_child
);

unsafe fn waits() {
    let (set, own, number) = (set_of(&[SIGUSR2, SIGHUP]), pthread_self(), new());
    mask(SIG_BLOCK, &[SIGUSR2, SIGHUP]);
    call!(sigtimedwait(set, null_mut(), &ZERO), sigtimedwait(set, null_mut(), &INVALID));
    expires!(sigtimedwait(set, null_mut(), &spec(BRIEF)));
    woken!(sigwait(set, number), pthread_kill(own, SIGUSR2));
    let info = new::<siginfo_t>();
    woken!(sigwaitinfo(set, info), kill(getpid(), SIGHUP));
    see!(*number, (*info).si_code, (*info).si_pid() == getpid());
    call!(raise(SIGUSR2), raise(SIGHUP), sigwaitinfo(set, info), sigwaitinfo(set, null_mut()));
    see!((*info).si_code);
    let interrupt = interrupter(SA_RESTART);
    woken!(sigwaitinfo(set, info), interrupt());
    woken!(sigwait(set, number), (interrupt(), settle(), pthread_kill(own, SIGHUP)));
}

unsafe fn suspending() {
    let interrupt = interrupter(SA_RESTART);
    woken!(pause(), interrupt());
    mask(SIG_BLOCK, &[SIGUSR1]);
    woken!(sigsuspend(set_of(&[])), interrupt());
    see!(caught(), is_masked(SIGUSR1));
    call!(raise(SIGUSR1), caught(), sigsuspend(set_of(&[])), caught());
}

unsafe fn signal_descriptor() {
    mask(SIG_BLOCK, &[SIGUSR1, SIGUSR2]);
    let (fd, own) = (signalfd(-1, set_of(&[SIGUSR1]), 0), pthread_self());
    let (info, size) = (new::<signalfd_siginfo>(), size_of::<signalfd_siginfo>());
    woken!(read(fd, info.cast(), size), pthread_kill(own, SIGUSR1));
    see!((*info).ssi_signo, (*info).ssi_code, (*info).ssi_pid == getpid() as u32);
    woken!(await_events(fd, POLLIN), kill(getpid(), SIGUSR1));
    call!(get(fd, 1), get(fd, 2 * size));
    set_nonblocking(fd);
    call!(raise(SIGUSR2), get(fd, size));
    call!(signalfd(fd, set_of(&[SIGUSR1, SIGUSR2]), 0) == fd, raise(SIGUSR1), get(fd, 3 * size));
    expires!(poll(&mut pollfd { fd, events: POLLIN, revents: 0 }, 1, BRIEF_MS));
}

unsafe fn a_signal_descriptor_reads_its_own_threads_signals() {
    let size = size_of::<signalfd_siginfo>();
    for signal in [SIGUSR1, SIGURG, SIGRTMIN() + 1] {
        let fd = signalfd(-1, set_of(&[signal]), SFD_NONBLOCK);
        let look = || poll(&mut pollfd { fd, events: POLLIN, revents: 0 }, 1, 0);
        catch(signal, 0);
        elsewhere(|| {
            mask(SIG_BLOCK, &[signal]);
            call!(look(), raise(signal), raise(signal), look(), is_pending(signal));
            elsewhere(|| call!(look(), get(fd, size)));
            call!(get(fd, 4 * size), look(), is_pending(signal), raise(signal));
            mask(SIG_UNBLOCK, &[signal]);
            call!(caught(), look());
        });
        see!(caught());
    }
}

unsafe fn a_signal_descriptor_wakes_its_own_thread() {
    let (fd, size) = (signalfd(-1, set_of(&[SIGUSR1]), 0), size_of::<signalfd_siginfo>());
    let epoll = epoll_create1(0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &mut epoll_event { events: EPOLLIN as u32, u64: 0 });
    elsewhere(|| {
        let own = pthread_self();
        mask(SIG_BLOCK, &[SIGUSR1]);
        woken!(get(fd, size), pthread_kill(own, SIGUSR1));
        woken!(await_events(fd, POLLIN), pthread_kill(own, SIGUSR1));
        call!(get(fd, size));
        woken!(epoll_wait(epoll, new(), 1, -1), pthread_kill(own, SIGUSR1));
        call!(get(fd, size));
        expires!(epoll_wait(epoll, new(), 1, BRIEF_MS));
    });
}

unsafe fn restarts() {
    let ((input, output), (near, far)) = (new_pipe(), unix_pair(SOCK_STREAM));
    let interrupt = interrupter(0);
    woken!(get(input, 1), interrupt());
    woken!(recv(near, bytes(1), 1, 0), interrupt());
    let interrupt = interrupter(SA_RESTART);
    woken!(get(input, 1), (interrupt(), settle(), put(output, 1)));
    woken!(recv(near, bytes(1), 1, 0), (interrupt(), settle(), put(far, 1)));
    woken!(put(output, LARGE), interrupt());
    see!(caught());
}

/// signal(7) lists the calls that `SA_RESTART` does not apply to.
unsafe fn never_restarted() {
    let ((near, _), interrupt) = (unix_pair(SOCK_STREAM), interrupter(SA_RESTART));
    woken!(poll(null_mut(), 0, -1), interrupt());
    woken!(select(0, null_mut(), null_mut(), null_mut(), null_mut()), interrupt());
    woken!(epoll_wait(epoll_create1(0), new(), 1, -1), interrupt());
    set_option(near, SOL_SOCKET, SO_RCVTIMEO, val(HOUR));
    woken!(get(near, 1), interrupt());
}

unsafe fn a_signal_from_a_child() {
    let (parent, info) = (getpid(), new::<siginfo_t>());
    mask(SIG_BLOCK, &[SIGUSR1, SIGCHLD]);
    let child = forked(|| usleep(20_000) + kill(parent, SIGUSR1) + 3);
    call!(sigtimedwait(set_of(&[SIGUSR1]), info, &spec(HOUR)), (*info).si_pid() == child);
    call!(sigtimedwait(set_of(&[SIGCHLD]), info, &spec(HOUR)), (*info).si_status());
    see!(status_of(child));

    catch(SIGCHLD, 0);
    let child = forked(|| usleep(20_000));
    call!(sigsuspend(set_of(&[])), caught());
    see!(status_of(child));
}
