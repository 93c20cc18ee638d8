//! Moving data from one descriptor to another: splice(2), tee(2), sendfile(2) and vmsplice(2).

use super::files;
use super::transfer::{account, move_data};
use super::waiting::{WOULD_BLOCK, Waiting, after_io, until_ready, using};
use crate::calls::Reply;
use crate::calls::Stop::{Failed, Forward};
use crate::engine::Handle;
use crate::engine::io::Direction;
use crate::sys::{io, kernel, terminals};

/// A blocking `sendfile` to a socket sends all that it was asked to. `call` takes both descriptors and
/// how much has been sent.
pub fn send_file(
    handle: &mut Handle,
    [from, to]: [i32; 2],
    count: usize,
    call: impl Fn(i32, i32, usize) -> Reply,
) -> Reply {
    let wants_all =
        super::sockets::find(handle, to).is_ok_and(|id| handle.descriptors().is_blocking(id));
    let mut done = splice(handle, [from, to], false, |from, to| call(from, to, 0))?;
    while wants_all
        && (1..count).contains(&done)
        && let Ok(more @ 1..) = splice(handle, [from, to], false, |from, to| call(from, to, done))
    {
        done += more;
    }
    Ok(done)
}

/// `vmsplice`, which reads or writes as its pipe allows.
pub fn splice_memory(
    handle: &mut Handle,
    fd: i32,
    is_impatient: bool,
    call: impl Fn(i32) -> Reply,
) -> Reply {
    let id = handle.endpoint(fd).ok_or(Forward)?;
    let only_reads = kernel::status_flags(fd) & libc::O_ACCMODE == libc::O_RDONLY;
    let direction = if only_reads { Direction::In } else { Direction::Out };
    let mut waiting = Waiting::to_move(handle, direction, (id, fd), is_impatient);
    let reply = using(handle, id, |handle| move_data(handle, id, &mut waiting, |_, fd| call(fd)));
    after_io(handle, reply)
}

/// `splice` and `tee`, which may move less than they were asked to. `call` takes both descriptors.
pub fn splice(
    handle: &mut Handle,
    [from, to]: [i32; 2],
    is_impatient: bool,
    call: impl Fn(i32, i32) -> Reply,
) -> Reply {
    let (source, sink) = handle.endpoint(from).zip(handle.endpoint(to)).ok_or(Forward)?;
    if handle.descriptors().is_file(source) && handle.descriptors().is_file(sink) {
        return files::change(handle, to);
    }
    [source, sink].into_iter().for_each(|id| handle.descriptors().make_public(id));
    // TCP ignores `SPLICE_F_NONBLOCK`, but the kernel first looks for room in the pipe.
    let skips_source = is_impatient
        && !(handle.descriptors().is_tcp(source)
            && kernel::poll_one(to, libc::POLLOUT, 0) == libc::POLLOUT);
    let mut reading = Waiting::to_move(handle, Direction::In, (source, from), skips_source);
    let mut writing = Waiting::to_move(handle, Direction::Out, (sink, to), is_impatient);
    let has_data = |handle: &mut Handle, fd| {
        let is_ready = kernel::poll_one(fd, libc::POLLIN, 0) != 0
            || (handle.descriptors().is_fifo(source) && io::is_at_end(fd));
        if is_ready { Ok(0) } else { WOULD_BLOCK }
    };
    let attempt = |handle: &mut Handle, _| {
        match until_ready(handle, source, &mut reading, has_data) {
            // It is the source that is not ready, so there is no use in waiting for the sink.
            Err(Failed(libc::EAGAIN)) => return Err(Forward),
            reply => reply?,
        };
        // Either descriptor may have been closed during that wait.
        let [from, to] = [source, sink].map(|id| handle.descriptors().real(id));
        let call = |from| io::without_blocking(to, || call(from, to));
        let is_terminal = handle.descriptors().is_terminal(source);
        let reply = if is_terminal { terminals::without_blocking(from, call) } else { call(from) };
        account(handle, source, Direction::In, &reply);
        reply
    };
    let reply = using(handle, source, |handle| {
        using(handle, sink, |handle| move_data(handle, sink, &mut writing, attempt))
    });
    if reply.is_ok() {
        files::note_change(handle, to);
    }
    after_io(handle, if reply == Err(Forward) { WOULD_BLOCK } else { reply })
}
