//! poll and select in all their forms.

use crate::handlers::*;
use crate::tools::*;

cases!(
    a_count_beyond_the_table,
    a_write_by_dprintf,
    poll_events,
    poll_timeouts,
    select_sets,
    select_timeouts,
    masks_while_waiting,
    two_pollers
);

fn entry(fd: c_int, events: c_short) -> pollfd {
    pollfd { fd, events, revents: -1 }
}

unsafe fn poll_events() {
    let ((input, output), (near, far)) = (new_pipe(), unix_pair(SOCK_STREAM));
    let mut entries = [input, -1, near, input].map(|fd| entry(fd, POLLIN));
    woken!(poll(entries.as_mut_ptr(), 4, -1), put(output, 1));
    see!(entries.map(|entry| entry.revents), get(input, 1));
    woken!(ppoll(entries.as_mut_ptr(), 4, null(), null()), close(far));
    see!(entries.map(|entry| entry.revents));
    woken!(await_events(input, 0), close(output));
    call!(await_events(999, POLLIN), await_events(open(c"/dev/null".as_ptr(), O_RDWR), POLLIN));

    let (input, output) = new_pipe();
    set_nonblocking(output);
    put(output, LARGE);
    woken!(await_events(output, POLLOUT), get(input, LARGE));
    woken!(await_events(output, POLLIN), close(input));
}

unsafe fn poll_timeouts() {
    let mut idle = entry(new_pipe().0, POLLIN);
    call!(poll(&mut idle, 1, 0), idle.revents, ppoll(&mut idle, 1, &ZERO, null()));
    expires!(poll(&mut idle, 1, BRIEF_MS));
    expires!(poll(null_mut(), 0, BRIEF_MS));
    let mut limit = spec(BRIEF);
    expires!(ppoll(&mut idle, 1, &raw mut limit, null()));
    see!(length(limit));
    expires!(syscall(SYS_ppoll, &mut idle, 1, &mut limit, 0, 8));
    see!(length(limit));
    call!(ppoll(&mut idle, 1, &INVALID, null()), poll(null_mut(), 1, 0));
}

unsafe fn set(fds: &[c_int]) -> *mut fd_set {
    let set = new();
    for &fd in fds {
        FD_SET(fd, set);
    }
    set
}

unsafe fn select_sets() {
    let ((input, output), (near, _)) = (new_pipe(), unix_pair(SOCK_STREAM));
    let (reads, errors) = (set(&[input, near]), set(&[input]));
    woken!(select(100, reads, null_mut(), errors, null_mut()), put(output, 1));
    see!(FD_ISSET(input, reads), FD_ISSET(near, reads), FD_ISSET(input, errors));
    call!(select(100, set(&[input, near]), set(&[output, near]), null_mut(), null_mut()));
    get(input, 1);
    woken!(pselect(100, set(&[input]), null_mut(), null_mut(), null(), null()), close(output));
    call!(select(100, set(&[output]), null_mut(), null_mut(), null_mut()));
    call!(select(-1, null_mut(), null_mut(), null_mut(), null_mut()));
}

unsafe fn select_timeouts() {
    let (input, output) = new_pipe();
    let wait = |reads, limit: *mut timeval| select(100, reads, null_mut(), null_mut(), limit);
    let (reads, mut limit) = (set(&[input]), val(BRIEF));
    expires!(wait(reads, &mut limit));
    see!(FD_ISSET(input, reads), limit.tv_usec, wait(set(&[input]), &mut limit));
    call!(wait(null_mut(), &mut timeval { tv_sec: -1, tv_usec: 0 }));
    expires!(pselect(100, set(&[input]), null_mut(), null_mut(), &spec(BRIEF), null()));
    call!(pselect(0, null_mut(), null_mut(), null_mut(), &INVALID, null()));
    let mut limit = val(HOUR);
    woken!(wait(set(&[input]), &mut limit), (usleep(1000), put(output, 1)));
    see!((1800..3600).contains(&limit.tv_sec));

    // A hang-up is no exceptional condition, so it does not end this wait.
    close(output);
    expires!(select(100, null_mut(), null_mut(), set(&[input]), &mut val(BRIEF)));
}

unsafe fn masks_while_waiting() {
    let (interrupt, none, poller) = (interrupter(0), set_of(&[]), epoll_create1(0));
    mask(SIG_BLOCK, &[SIGUSR1]);
    let waits: [&dyn Fn() -> c_int; 3] = [
        &|| ppoll(null_mut(), 0, null(), none),
        &|| pselect(0, null_mut(), null_mut(), null_mut(), null(), none),
        &|| epoll_pwait(poller, new(), 1, -1, none),
    ];
    for wait in waits {
        woken!(wait(), interrupt());
        call!(caught(), raise(SIGUSR1), caught(), wait(), caught(), is_masked(SIGUSR1));
    }
    mask(SIG_UNBLOCK, &[SIGUSR1]);
    let (input, output) = new_pipe();
    woken!(
        ppoll(&mut entry(input, POLLIN), 1, null(), set_of(&[SIGUSR1])),
        (interrupt(), settle(), put(output, 1))
    );
    see!(caught());
}

unsafe fn two_pollers() {
    let (near, far) = unix_pair(SOCK_STREAM);
    let pollers = [POLLIN, POLLIN, POLLRDHUP].map(|on| blocked(move || await_events(near, on)));
    put(far, 1);
    settle();
    see!(pollers.each_ref().map(|poller| poller.is_finished()), shutdown(far, SHUT_WR));
    see!(pollers.map(|poller| poller.join().unwrap()));
}

/// The kernel reads no more of a set than the table of descriptors needs.
unsafe fn a_count_beyond_the_table() {
    let (input, output) = new_pipe();
    let pages = mmap(null_mut(), 1 << 17, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages, 1 << 16, PROT_READ | PROT_WRITE);
    let set = pages.byte_add((1 << 16) - size_of::<fd_set>()).cast::<fd_set>();
    FD_SET(input, set);
    woken!(select(1 << 20, set, null_mut(), null_mut(), null_mut()), put(output, 1));
    see!(FD_ISSET(input, set));
    let (high, large) = (fcntl(input, F_DUPFD, 1000), bytes(1 << 12).cast::<fd_set>());
    FD_SET(high, large);
    call!(select(1 << 20, large, null_mut(), null_mut(), null_mut()));
}

unsafe fn a_write_by_dprintf() {
    unsafe extern "C" {
        fn dprintf(fd: c_int, format: *const c_char, ...) -> c_int;
    }
    let ((near, far), text) = (unix_pair(SOCK_STREAM), bytes(99));
    let format = c"%d %d %d %d %d %d %d %.1f".as_ptr();
    let print = || (usleep(1000), dprintf(far, format, 1, 2, 3, 4, 5, 6, 7, 8.5), usleep(200_000));
    let printer = start(print);
    call!(poll(&mut pollfd { fd: near, events: POLLIN, revents: 0 }, 1, 60_000));
    see!(!synctest::is_active() || synctest::elapsed() == ms(1));
    call!(read(near, text, 98));
    see!(std::ffi::CStr::from_ptr(text.cast()), printer.join().unwrap());
}
