//! Pipes and FIFOs.

use crate::handlers::interrupter;
use crate::tools::*;

cases!(
    small_writes_fill_the_whole_capacity,
    a_fifo_with_no_writer,
    a_thread_that_blocks_sigpipe,
    reading,
    writing,
    without_blocking,
    vectors,
    small_writes_stay_whole,
    splicing,
    splicing_from_tcp_ignores_the_flag,
    fifos,
    a_writer_counts_while_it_waits_to_open,
    a_reader_that_comes_and_goes,
    a_signal_during_an_open,
    a_fifo_that_is_removed_during_an_open
);

unsafe fn reading() {
    let (input, output) = new_pipe();
    call!(get(input, 0), put(output, 0), get(output, 1), put(input, 1));
    call!(put(output, 5), get(input, 3), get(input, 9));
    woken!(get(input, 9), put(output, 4));
    call!(pread(input, bytes(1), 1, 0), recv(input, bytes(1), 1, 0));
    call!(put(output, 1), read(input, null_mut(), 1), get(input, 1));
    woken!(get(input, 9), close(output));
    call!(get(input, 9), close(input), get(input, 1));
}

unsafe fn writing() {
    let (input, output) = new_pipe();
    woken!(put(output, LARGE), drain(input, LARGE));
    call!(fcntl(output, F_SETPIPE_SZ, 4096), put(output, 4096));
    woken!(put(output, 1), get(input, 4096));
    call!(get(input, 1));
    woken!(put(output, LARGE), close(input));
    call!(put(output, 1));
}

unsafe fn without_blocking() {
    let (input, output) = new_pipe();
    call!(fcntl(input, F_GETFL), fcntl(output, F_GETFL));
    let reader = blocked(|| get(input, 1));
    call!(fcntl(input, F_GETFL), put(output, 1), reader.join().unwrap());
    set_nonblocking(output);
    call!(ioctl(input, FIONBIO, &1), get(input, 1), put(output, LARGE), put(output, 1));
    let waiting = new::<c_int>();
    call!(ioctl(input, FIONREAD, waiting), *waiting, get(input, LARGE), fcntl(input, F_GETFL));
    call!(ioctl(input, FIONBIO, &0));
    woken!(get(input, 1), put(output, 1));
}

unsafe fn vectors() {
    let (input, output) = new_pipe();
    let small = [part(2), part(0), part(5)];
    woken!(readv(input, small.as_ptr(), 3), write(output, c"abcd".as_ptr().cast(), 4));
    see!(*small[0].iov_base.cast::<[u8; 2]>(), *small[2].iov_base.cast::<[u8; 5]>());
    call!(readv(input, small.as_ptr(), 0), readv(input, small.as_ptr(), -1));
    woken!(preadv2(input, small.as_ptr(), 3, -1, 0), put(output, 1));

    let sent: Vec<u8> = (0..300_001).map(|index| (index % 251) as u8).collect();
    let parts: Vec<_> = sent.chunks(70_001).map(std::io::IoSlice::new).collect();
    let mut received = vec![0; sent.len()];
    let mut file = <std::fs::File as std::os::fd::FromRawFd>::from_raw_fd(input);
    woken!(
        writev(output, parts.as_ptr().cast(), parts.len() as c_int),
        std::io::Read::read_exact(&mut file, &mut received)
    );
    see!(sent == received);
}

/// pipe(7): writes of up to `PIPE_BUF` bytes are not interleaved.
unsafe fn small_writes_stay_whole() {
    const SIZE: usize = 3000;
    let (input, output) = new_pipe();
    let writers = [1_u8, 2, 3].map(|byte| {
        start(move || (0..50).map(|_| write(output, [byte; SIZE].as_ptr().cast(), SIZE)).sum())
    });
    let mut record = [0_u8; SIZE];
    see!((0..150).all(|_| {
        read(input, record.as_mut_ptr().cast(), SIZE) == SIZE as isize
            && record.iter().all(|&byte| byte == record[0])
    }));
    see!(writers.map(|writer| -> isize { writer.join().unwrap() }));
}

unsafe fn splicing() {
    let ((source, feed), (outlet, sink)) = (new_pipe(), new_pipe());
    let pass = |flags| splice(source, null_mut(), sink, null_mut(), 100, flags);
    call!(pass(SPLICE_F_NONBLOCK));
    woken!(pass(0), put(feed, 5));
    woken!(tee(source, sink, 100, 0), put(feed, 3));
    call!(get(outlet, 100), fcntl(sink, F_SETPIPE_SZ, 4096), put(sink, 4096));
    woken!(pass(0), get(outlet, 4096));
    woken!(vmsplice(sink, &part(10), 1, 0), get(outlet, 4096));
}

unsafe fn splicing_from_tcp_ignores_the_flag() {
    let ((near, far), (_outlet, sink)) = (tcp_pair(), new_pipe());
    let pass = || splice(near, null_mut(), sink, null_mut(), 9, SPLICE_F_NONBLOCK);
    woken!(pass(), put(far, 1));
    call!(fcntl(sink, F_SETPIPE_SZ, 4096), pass());
}

unsafe fn fifos() {
    let path = c"fifo".as_ptr();
    call!(mkfifo(path, 0o600), open(path, O_WRONLY | O_NONBLOCK));
    let (mut input, mut output) = (-1, -1);
    woken!((input = open(path, O_RDONLY), input >= 0).1, output = open(path, O_WRONLY));
    call!(fcntl(input, F_GETFL) & O_NONBLOCK, fcntl(output, F_GETFL) & O_NONBLOCK);
    woken!(get(input, 9), put(output, 4));
    expires!(poll(&mut pollfd { fd: input, events: POLLIN, revents: 0 }, 1, BRIEF_MS));
    woken!(put(output, LARGE), drain(input, LARGE));
    woken!(get(input, 9), close(output));
    close(input);
    woken!(open(path, O_WRONLY) >= 0, open(path, O_RDONLY));
}

unsafe fn a_writer_counts_while_it_waits_to_open() {
    let path = c"fifo".as_ptr();
    mkfifo(path, 0o600);
    let writer = blocked(|| open(path, O_WRONLY));
    let input = open(path, O_RDONLY | O_NONBLOCK);
    call!(get(input, 1));
    let output = writer.join().unwrap();
    // On the kernel, `blocked` has files open while the writer gets its number.
    assert!(output < input || !synctest::is_active());
    call!(put(output, 2), get(input, 9), close(output), get(input, 9));
}

unsafe fn a_reader_that_comes_and_goes() {
    let path = c"fifo".as_ptr();
    mkfifo(path, 0o600);
    for flags in [O_RDONLY | O_NONBLOCK, O_RDWR] {
        let writers = [(); 2].map(|()| blocked(|| open(path, O_WRONLY)));
        see!(writers.iter().any(|writer| writer.is_finished()));
        close(open(path, flags));
        for writer in writers {
            call!(close(writer.join().unwrap()));
        }
    }
}

unsafe fn a_signal_during_an_open() {
    let path = c"fifo".as_ptr();
    mkfifo(path, 0o600);
    let interrupt = interrupter(0);
    woken!(open(path, O_RDONLY), interrupt());
    call!(open(path, O_WRONLY | O_NONBLOCK));
    woken!(open(path, O_WRONLY), interrupt());
    let input = open(path, O_RDONLY | O_NONBLOCK);
    call!(get(input, 1), close(input));
    let interrupt = interrupter(SA_RESTART);
    woken!(open(path, O_RDONLY) >= 0, (interrupt(), settle(), open(path, O_WRONLY)));
}

unsafe fn a_fifo_that_is_removed_during_an_open() {
    let (path, other) = (c"fifo".as_ptr(), c"other".as_ptr());
    call!(mkfifo(path, 0o600), link(path, other));
    let writer = blocked(|| open(path, O_WRONLY));
    call!(unlink(path));
    settle();
    let input = open(other, O_RDONLY | O_NONBLOCK);
    call!(put(writer.join().unwrap(), 2), get(input, 9));
}

/// poll(2) calls a pipe full while its last page still has room.
unsafe fn small_writes_fill_the_whole_capacity() {
    mkfifo(c"fifo".as_ptr(), 0o600);
    let fifo = [O_RDONLY | O_NONBLOCK, O_WRONLY].map(|flags| open(c"fifo".as_ptr(), flags));
    call!(get(fifo[0], 1));
    for (input, output) in [new_pipe(), fifo.into()] {
        let capacity = fcntl(output, F_GETPIPE_SZ) as usize;
        see!((0..capacity / 512).all(|_| put(output, 512) == 512));
        woken!(put(output, 1), get(input, capacity));
        call!(put(output, capacity - 1));
    }
}

unsafe fn a_fifo_with_no_writer() {
    mkfifo(c"fifo".as_ptr(), 0o600);
    let (input, (_outlet, sink)) = (open(c"fifo".as_ptr(), O_RDONLY | O_NONBLOCK), new_pipe());
    call!(get(input, 1), fcntl(input, F_SETFL, 0), get(input, 1), readv(input, &part(1), 1));
    call!(splice(input, null_mut(), sink, null_mut(), 1, 0), tee(input, sink, 1, 0));
}

/// The signal is for the thread that wrote, so it stays pending while that thread blocks it.
unsafe fn a_thread_that_blocks_sigpipe() {
    let file = open(c"file".as_ptr(), O_CREAT | O_RDWR, 0o600);
    let ((source, feed), (input, output), (near, far)) =
        (new_pipe(), new_pipe(), unix_pair(SOCK_STREAM));
    call!(put(file, 9), put(feed, 9), close(input), close(far));
    let writes: [(c_int, &dyn Fn() -> isize); 7] = [
        (SIGPIPE, &|| put(output, 1)),
        (SIGPIPE, &|| put(near, 1)),
        (SIGPIPE, &|| vmsplice(output, &part(1), 1, 0)),
        (SIGPIPE, &|| splice(source, null_mut(), output, null_mut(), 1, 0)),
        (SIGPIPE, &|| tee(source, output, 1, 0)),
        (SIGPIPE, &|| sendfile(near, file, &mut 0, 1)),
        (SIGXFSZ, &|| pwrite(file, bytes(1), 1, 1 << 30)),
    ];
    call!(setrlimit(RLIMIT_FSIZE, &rlimit { rlim_cur: 1 << 29, rlim_max: 1 << 29 }));
    for (number, write) in writes {
        signal(number, SIG_DFL);
        elsewhere(|| {
            let set = new::<sigset_t>();
            sigaddset(set, number);
            pthread_sigmask(SIG_BLOCK, set, null_mut());
            call!(
                write(),
                sigtimedwait(set, null_mut(), &ZERO),
                sigtimedwait(set, null_mut(), &ZERO)
            );
        });
    }
}
