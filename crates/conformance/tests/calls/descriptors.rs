//! Descriptors that are duplicated, closed and reused.

use crate::tools::*;

cases!(
    duplicates_share_flags,
    a_pipe_ends_with_its_last_writer,
    a_number_is_reused,
    replacing_a_timer,
    closing_under_a_reader,
    closing_through_stdio,
    closing_a_range,
    closing_everything,
    the_lowest_number_is_next,
);

unsafe fn briefly_poll(fd: c_int) -> c_int {
    poll(&mut pollfd { fd, events: POLLIN, revents: 0 }, 1, BRIEF_MS)
}

unsafe fn duplicates_share_flags() {
    let (input, output) = new_pipe();
    let copies =
        [dup(input), dup2(input, 200), dup3(input, 201, O_CLOEXEC), fcntl(input, F_DUPFD, 300)];
    for copy in copies {
        woken!(get(copy, 1), put(output, 1));
        expires!(briefly_poll(copy));
    }
    set_nonblocking(copies[0]);
    call!(get(input, 1), get(copies[3], 1), dup2(input, input) == input, dup3(input, input, 0));
    call!(dup(999), dup2(999, input), get(input, 1), close(999));
}

unsafe fn a_pipe_ends_with_its_last_writer() {
    let (input, output) = new_pipe();
    let copy = dup(output);
    close(output);
    expires!(briefly_poll(input));
    woken!(get(input, 1), dup2(input, copy));
}

unsafe fn a_number_is_reused() {
    let (old, _) = unix_pair(SOCK_STREAM | SOCK_NONBLOCK);
    set_option(old, SOL_SOCKET, SO_RCVTIMEO, val(ms(1)));
    call!(get(old, 1));
    let (input, output) = new_pipe();
    dup2(input, old);
    woken!(get(old, 1), (usleep(20_000), put(output, 1)));
    std::fs::write("file", "text").unwrap();
    close(old);
    call!(open(c"file".as_ptr(), O_RDONLY) == old, get(old, 9), get(old, 9));
}

unsafe fn armed_timer() -> c_int {
    let timer = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(timer, 0, &setting(ms(1), ms(1)), null_mut());
    timer
}

unsafe fn replacing_a_timer() {
    let timer = armed_timer();
    close(timer);
    see!(eventfd(0, 0) == timer);
    expires!(briefly_poll(timer));

    let timer = armed_timer();
    let copy = dup(timer);
    dup2(eventfd(0, 0), timer);
    call!(get(copy, 8), get(copy, 8));
    expires!(briefly_poll(timer));
}

/// A blocked call keeps its file open.
unsafe fn closing_under_a_reader() {
    let (input, output) = new_pipe();
    woken!(get(input, 9), (close(input), settle(), put(output, 3)));
    let (near, far) = unix_pair(SOCK_STREAM);
    woken!(get(near, 9), (dup2(eventfd(1, 0), near), settle(), put(far, 3)));
}

unsafe fn closing_through_stdio() {
    let (input, output) = new_pipe();
    let stream = fdopen(output, c"w".as_ptr());
    woken!(get(input, 9), (fputs(c"abc".as_ptr(), stream), fflush(stream)));
    woken!(get(input, 9), fclose(stream));

    let timer = armed_timer();
    fclose(fdopen(timer, c"r".as_ptr()));
    let file = fileno(fopen(c"file".as_ptr(), c"w".as_ptr()));
    call!(file == timer, usleep(20_000), put(file, 3), lseek(file, 0, SEEK_END));
}

unsafe fn closing_a_range() {
    let (input, output) = new_pipe();
    call!(dup2(output, 200), dup2(armed_timer(), 201), close(output));
    call!(close_range(200, 210, CLOSE_RANGE_CLOEXEC as c_int), fcntl(200, F_GETFD));
    woken!(get(input, 1), close_range(200, 210, 0));
    call!(get(201, 8), close_range(9, 3, 0));
}

/// As a daemon does when it starts.
unsafe fn closing_everything() {
    expires!(briefly_poll(new_pipe().0));
    call!(close_range(3, u32::MAX, 0));
    for fd in 3..2000 {
        close(fd);
    }
    let (input, output) = new_pipe();
    expires!(briefly_poll(input));
    woken!(get(input, 1), put(output, 1));
}

unsafe fn the_lowest_number_is_next() {
    let (input, output) = new_pipe();
    let first = dup(input);
    close(first);
    expires!(briefly_poll(input));
    woken!(get(input, 1), put(output, 1));
    see!(armed_timer() - first, dup(input) - first);
}
