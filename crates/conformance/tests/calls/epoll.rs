//! epoll(7).

use crate::tools::*;

cases!(
    each_way_to_wait,
    misuse,
    level_and_edge,
    one_shot,
    changes_during_a_wait,
    nesting,
    more_events_than_room,
    closed_descriptors,
    timers,
);

unsafe fn control(poller: c_int, op: c_int, fd: c_int, events: c_int) -> c_int {
    epoll_ctl(poller, op, fd, &mut epoll_event { events: events as u32, u64: 7 })
}

unsafe fn watching(fd: c_int, events: c_int) -> c_int {
    let poller = epoll_create1(0);
    assert_eq!(control(poller, EPOLL_CTL_ADD, fd, events), 0);
    poller
}

/// The events of the one ready descriptor, or what `epoll_wait` returned.
unsafe fn next(poller: c_int, timeout: c_int) -> c_int {
    let events = new::<[epoll_event; 4]>();
    match epoll_wait(poller, events.cast(), 4, timeout) {
        1 if { (*events)[0].u64 } == 7 => 1000 + (*events)[0].events as c_int,
        other => other,
    }
}

unsafe fn each_way_to_wait() {
    let (input, output) = new_pipe();
    let (poller, event) = (watching(input, EPOLLIN), new::<epoll_event>());
    let precise = |limit: *const timespec| syscall(SYS_epoll_pwait2, poller, event, 1, limit, 0, 8);
    call!(next(poller, 0), precise(&ZERO), precise(&INVALID));
    expires!(next(poller, BRIEF_MS));
    expires!(epoll_pwait(poller, event, 1, BRIEF_MS, null()));
    expires!(precise(&spec(BRIEF)));
    woken!(next(poller, -5), put(output, 1));
    get(input, 1);
    woken!(precise(null()), put(output, 1));
    get(input, 1);
    woken!(next(dup(poller), c_int::MAX), close(output));
}

unsafe fn misuse() {
    let (input, output) = new_pipe();
    let poller = watching(input, EPOLLIN);
    call!(
        epoll_create(0),
        epoll_wait(poller, new(), 0, -1),
        next(input, -1),
        next(999, -1),
        control(poller, EPOLL_CTL_ADD, input, EPOLLIN),
        control(poller, EPOLL_CTL_MOD, output, EPOLLIN),
        control(poller, EPOLL_CTL_ADD, poller, EPOLLIN),
        control(poller, EPOLL_CTL_ADD, creat(c"file".as_ptr(), 0o600), EPOLLIN),
        epoll_ctl(poller, EPOLL_CTL_ADD, output, null_mut()),
        epoll_ctl(poller, EPOLL_CTL_DEL, input, null_mut()),
    );
}

unsafe fn level_and_edge() {
    let (near, far) = tcp_pair();
    let (level, edge) = (watching(near, EPOLLIN), watching(near, EPOLLIN | EPOLLRDHUP | EPOLLET));
    woken!(next(edge, -1), put(far, 2));
    call!(next(level, 0), next(level, 0), next(edge, 0), get(near, 1), next(level, -1));
    expires!(next(edge, BRIEF_MS));
    woken!(next(edge, -1), put(far, 1));
    woken!(next(edge, -1), shutdown(far, SHUT_WR));

    let counter = eventfd(0, 0);
    let edge = watching(counter, EPOLLIN | EPOLLET);
    for _ in 0..3 {
        woken!(next(edge, -1), eventfd_write(counter, 1));
    }
}

unsafe fn one_shot() {
    let (input, output) = new_pipe();
    let poller = watching(input, EPOLLIN | EPOLLONESHOT);
    call!(put(output, 1), next(poller, -1), put(output, 1));
    expires!(next(poller, BRIEF_MS));
    woken!(next(poller, -1), control(poller, EPOLL_CTL_MOD, input, EPOLLIN | EPOLLONESHOT));
    call!(next(poller, 0));
}

unsafe fn changes_during_a_wait() {
    let ((input, output), poller) = (new_pipe(), epoll_create(1));
    woken!(next(poller, -1), control(poller, EPOLL_CTL_ADD, output, EPOLLOUT));
    call!(
        control(poller, EPOLL_CTL_DEL, output, 0),
        control(poller, EPOLL_CTL_ADD, input, EPOLLIN)
    );
    let waiters = [(); 2].map(|()| blocked(move || next(poller, -1)));
    put(output, 1);
    see!(waiters.map(|waiter| waiter.join().unwrap()));
}

unsafe fn nesting() {
    let (input, output) = new_pipe();
    let inner = watching(input, EPOLLIN);
    let outer = watching(inner, EPOLLIN);
    expires!(next(outer, BRIEF_MS));
    woken!(next(outer, -1), put(output, 1));
    call!(next(inner, 0), get(input, 1), next(outer, 0));
    woken!(await_events(outer, POLLIN), put(output, 1));
    call!(control(inner, EPOLL_CTL_ADD, outer, EPOLLIN));
}

unsafe fn more_events_than_room() {
    let poller = epoll_create1(0);
    for _ in 0..10 {
        control(poller, EPOLL_CTL_ADD, eventfd(1, 0), EPOLLIN | EPOLLET);
    }
    call!(next(poller, -1), next(poller, -1), next(poller, -1), next(poller, 0));
}

/// A registration lasts as long as the open file does, whatever becomes of its number.
unsafe fn closed_descriptors() {
    let (input, output) = new_pipe();
    let (poller, copy) = (watching(input, EPOLLIN), dup(input));
    close(input);
    woken!(next(poller, -1), put(output, 1));
    close(copy);
    expires!(next(poller, BRIEF_MS));
}

unsafe fn timers() {
    let timer = timerfd_create(CLOCK_MONOTONIC, 0);
    let arm = || timerfd_settime(timer, 0, &setting(BRIEF, Duration::ZERO), null_mut());
    let poller = watching(timer, EPOLLIN | EPOLLOUT | EPOLLET);
    expires!(arm() + next(poller, -1));
    expires!(arm() + next(poller, -1));
    call!(arm(), close(timer), usleep(40_000), next(poller, 0));
}
