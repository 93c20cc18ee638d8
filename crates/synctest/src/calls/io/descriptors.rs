//! Making, copying and closing descriptors: pipe(2), dup(2), close(2), close_range(2).

use super::given;
use crate::engine::Handle;
use crate::engine::io::{Inode, Kind, note_close};
use crate::sys::arch::{Args, syscall};
use crate::sys::kernel::{error, raw};

pub unsafe fn create(engine: &mut Handle, number: i64, args: &Args, kind: Kind) -> isize {
    // SAFETY: the caller's promise.
    let fd = unsafe { syscall(number, args) };
    if fd >= 0 {
        let id = engine.world.descriptors.add(fd as i32, kind);
        engine.world.descriptors.set_outside(id, matches!(kind, Kind::Process));
    }
    fd
}

pub unsafe fn pipe(engine: &mut Handle, args: &Args) -> isize {
    // SAFETY: the caller's promise; on success the first argument holds two descriptors.
    let (result, ends) = unsafe {
        let result = syscall(libc::SYS_pipe2, args);
        (result, if result == 0 { given::<[i32; 2]>(args[0]) } else { None })
    };
    if let Some(ends) = ends {
        let [reader, writer] =
            ends.map(|fd| engine.world.descriptors.add(fd, Kind::Pipe(Inode(0, 0))));
        engine.world.descriptors.pair(reader, writer);
    }
    result
}

/// Called before a descriptor is closed or replaced.
pub fn forget(engine: &mut Handle, fd: i32) {
    if engine.world.descriptors.may_have_sharers {
        engine.world.descriptors.may_have_sharers = engine.world.outside.children.is_any_running();
    }
    engine.world.descriptors.forget(fd);
    note_close(fd);
}

pub fn close(engine: &mut Handle, fd: i32) -> isize {
    if engine.world.descriptors.is_forbidden(fd) {
        return error(libc::EBADF);
    }
    forget(engine, fd);
    // SAFETY: the program owns the descriptor.
    unsafe { raw!(SYS_close, fd) }
}

pub fn close_range(engine: &mut Handle, &[first, last, flags, ..]: &Args) -> isize {
    let (mut first, last, limit) = (first as u32, last as u32, engine.world.descriptors.limit());
    if flags as u32 == 0 && first <= last {
        while first < limit && first <= last {
            close(engine, first as i32);
            first += 1;
        }
        if first > last {
            return 0;
        }
    }
    // SAFETY: the program owns the descriptors.
    unsafe { raw!(SYS_close_range, first, last, flags) }
}

/// `dup`, `dup3` and `fcntl(F_DUPFD)`.
pub unsafe fn duplicate(engine: &mut Handle, number: i64, args: &Args) -> isize {
    let (old, new) = (args[0] as i32, args[1] as i32);
    let endpoint = engine.endpoint(old);
    if number == libc::SYS_dup3 && endpoint.is_some() && old != new {
        if engine.world.descriptors.is_hidden(new) {
            engine.world.descriptors.vacate(new);
        }
        forget(engine, new);
    }
    // SAFETY: takes no pointers.
    let copy = unsafe { syscall(number, args) };
    if let (Some(id), 0..) = (endpoint, copy) {
        let descriptors = &mut engine.world.descriptors;
        descriptors.forget(copy as i32);
        descriptors.alias(copy as i32, id);
        // stdio writes to these without passing a symbol.
        descriptors.sees_all_writes &= copy > 2;
    }
    copy
}
