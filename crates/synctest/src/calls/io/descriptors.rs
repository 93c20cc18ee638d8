//! Making, copying and closing descriptors: pipe(2), dup(2), close(2), close_range(2).

use crate::calls::Reply;
use crate::calls::Stop::{Failed, Forward};
use crate::calls::args::{Call, In};
use crate::calls::reply::from_kernel;
use crate::engine::Handle;
use crate::engine::io::{Kind, READABLE};
use crate::engine::life::descendants;
use crate::engine::running::give_skipped_time;
use crate::event::Wait;
use crate::model::Turn;
use crate::sys::io;

/// A call that gives a new descriptor of this kind.
pub fn create(handle: &mut Handle, call: Call, kind: Kind) -> Reply {
    let fd = call.make()?;
    handle.descriptors().add(fd as i32, kind);
    Ok(fd)
}

/// A call that puts the two ends of a pipe or a connection in `ends`.
pub fn create_pair(handle: &mut Handle, call: Call, ends: In<[i32; 2]>, kind: Kind) -> Reply {
    call.make()?;
    if let Some(ends) = ends.get() {
        handle.descriptors().add_pair(ends, kind);
    }
    Ok(0)
}

/// Called before a descriptor is closed or replaced.
pub fn before_close(handle: &mut Handle, fd: i32) {
    if handle.descriptors().known(fd).is_some_and(|id| handle.descriptors().is_terminal(id)) {
        descendants::note_hang_up(handle);
    }
    let is_shared = handle.descriptors().may_have_sharers() && handle.outside().has_children();
    handle.descriptors().before_close(fd, is_shared);
}

pub fn close(handle: &mut Handle, fd: i32) -> Reply {
    if handle.descriptors().is_forbidden(fd) {
        return Err(Failed(libc::EBADF));
    }
    before_close(handle, fd);
    from_kernel(io::close(fd))
}

/// `call` takes the first descriptor.
pub fn close_range(
    handle: &mut Handle,
    [mut first, last, flags]: [u32; 3],
    call: impl Fn(u32) -> Reply,
) -> Reply {
    if flags & !libc::CLOSE_RANGE_UNSHARE == 0 && first <= last {
        let limit = handle.descriptors().limit();
        while first < limit && first <= last {
            // The call ignores a descriptor that is not open.
            let _ = close(handle, first as i32);
            first += 1;
        }
        if first > last {
            return Ok(0);
        }
    }
    call(first)
}

/// `dup`, `fcntl(F_DUPFD)`, and `dup3`, which names the new descriptor.
pub fn duplicate(handle: &mut Handle, old: i32, new: Option<i32>, call: Call) -> Reply {
    let Some(id) = handle.endpoint(old) else { return call.make() };
    if let Some(new) = new.filter(|&new| new != old) {
        handle.descriptors().vacate(new);
        descendants::vacate(handle, new, 0);
        before_close(handle, new);
    }
    let copy = call.make()?;
    handle.descriptors().add_copy(copy as i32, id);
    Ok(copy)
}

/// `ioctl(FIONREAD)`, which is a poll.
pub fn count_unread(handle: &mut Handle, fd: i32) -> Reply {
    if let Some(id) = handle.endpoint(fd).filter(|&id| handle.descriptors().may_face_outside(id)) {
        handle.descriptors().note_poll(id);
        give_skipped_time(handle, &[(id, READABLE)], Wait::Read(fd));
    }
    handle.turn(Turn::Poll);
    Err(Forward)
}
