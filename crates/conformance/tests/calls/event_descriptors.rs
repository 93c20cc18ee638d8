//! eventfd, timerfd and inotify.

use crate::tools::*;

cases!(counter, semaphore_mode, timer_expiries, timer_settings, timer_misuse, file_watches);

/// The count that a read gives, or -1.
unsafe fn count(fd: c_int) -> i64 {
    let value = new::<i64>();
    if read(fd, value.cast(), 8) == 8 { *value } else { -1 }
}

unsafe fn add(fd: c_int, value: u64) -> isize {
    write(fd, (&raw const value).cast(), 8)
}

unsafe fn counter() {
    let fd = eventfd(2, 0);
    call!(add(fd, 3), count(fd), add(fd, u64::MAX), get(fd, 4), put(fd, 4));
    woken!(count(fd), add(fd, 7));
    woken!(eventfd_read(fd, new()), eventfd_write(fd, 1));
    call!(add(fd, u64::MAX - 1));
    woken!(add(fd, 1), count(fd));
    call!(count(fd), add(fd, u64::MAX - 5));
    woken!(add(fd, 10), count(fd));
    set_nonblocking(fd);
    call!(count(fd), count(fd));
}

unsafe fn semaphore_mode() {
    let fd = eventfd(0, EFD_SEMAPHORE);
    let readers = [(); 3].map(|()| blocked(move || count(fd)));
    call!(add(fd, 2));
    settle();
    see!(readers.iter().filter(|reader| reader.is_finished()).count());
    call!(add(fd, 1));
    see!(readers.map(|reader| reader.join().unwrap()));
}

unsafe fn arm(fd: c_int, flags: c_int, first: Duration, interval: Duration) -> i64 {
    timerfd_settime(fd, flags, &setting(first, interval), null_mut()).into()
}

unsafe fn timer_expiries() {
    for clock in [CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_BOOTTIME] {
        let fd = timerfd_create(clock, 0);
        expires!(arm(fd, 0, BRIEF, Duration::ZERO) + count(fd));
        expires!(arm(fd, TFD_TIMER_ABSTIME, now(clock) + BRIEF, HOUR) + count(fd));
        call!(arm(fd, TFD_TIMER_ABSTIME, ms(1), Duration::ZERO), count(fd));
        expires!((arm(fd, 0, BRIEF, Duration::ZERO), await_events(fd, POLLIN | POLLOUT)).1);
        call!(count(dup(fd)), arm(fd, 0, ms(1), ms(1)), usleep(20_000), count(fd) >= 10);
        call!(arm(fd, 0, Duration::ZERO, Duration::ZERO));
        woken!(count(fd), arm(fd, 0, ms(1), Duration::ZERO));
    }
}

unsafe fn timer_settings() {
    let (fd, old) = (timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), new());
    call!(count(fd), fcntl(fd, F_GETFD), fcntl(fd, F_GETFL));
    call!(arm(fd, 0, ms(1), Duration::ZERO), await_events(fd, POLLIN));
    call!(timerfd_gettime(fd, old), (*old).it_value.tv_nsec);
    call!(arm(fd, 0, HOUR, secs(7)), count(fd));
    call!(timerfd_settime(fd, 0, &setting(Duration::ZERO, secs(3)), old));
    see!((HOUR / 2..=HOUR).contains(&length((*old).it_value)), length((*old).it_interval));
    call!(timerfd_gettime(fd, old));
    see!(length((*old).it_value), length((*old).it_interval));
}

unsafe fn timer_misuse() {
    let fd = timerfd_create(CLOCK_MONOTONIC, 0);
    call!(
        timerfd_create(99, 0),
        timerfd_create(CLOCK_MONOTONIC_RAW, 0),
        timerfd_create(CLOCK_MONOTONIC, 1),
        arm(fd, 64, HOUR, HOUR),
        arm(eventfd(0, 0), 0, HOUR, HOUR),
        arm(-1, 0, HOUR, HOUR),
        timerfd_settime(fd, 0, &itimerspec { it_value: INVALID, it_interval: ZERO }, null_mut()),
        get(fd, 4),
        add(fd, 1),
    );
}

unsafe fn file_watches() {
    let (fd, event) = (inotify_init1(0), new::<[inotify_event; 16]>());
    call!(inotify_add_watch(fd, c".".as_ptr(), IN_CREATE | IN_DELETE));
    expires!(poll(&mut pollfd { fd, events: POLLIN, revents: 0 }, 1, BRIEF_MS));
    woken!(read(fd, event.cast(), 256), std::fs::write("file", ""));
    see!((*event)[0].mask);
    woken!(await_events(fd, POLLIN), std::fs::remove_file("file"));
    call!(get(fd, 1), get(fd, 256));
    set_nonblocking(fd);
    call!(get(fd, 256));
}
