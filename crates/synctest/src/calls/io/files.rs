//! File timestamps: which calls change a file, and what stat(2) then reports.

use super::{FORWARD, given};
use crate::engine::Handle;
use crate::engine::io::{Inode, Kind, Timestamp};
use crate::heap;
use crate::model::{Stamp, Turn};
use crate::sys::arch::{Args, syscall};
use crate::sys::kernel;
use libc::{O_CREAT, O_TMPFILE, O_TRUNC};
use std::ffi::CStr;

unsafe fn path<'a>(address: usize) -> &'a CStr {
    // SAFETY: the program passed null or a string.
    if address == 0 { c"" } else { unsafe { CStr::from_ptr(address as *const _) } }
}

fn note_path(engine: &mut Handle, folder: usize, path: &CStr, is_new: bool) {
    if let Some(status) = kernel::stat(folder as i32, path) {
        engine.files().note_change(Inode::of(&status), is_new);
    }
}

/// Notes a change to the folder that holds `path`.
fn note_parent(engine: &mut Handle, folder: usize, path: &CStr) {
    let path = path.to_bytes();
    let end = path[..path.len().saturating_sub(1)]
        .iter()
        .rposition(|&byte| byte == b'/')
        .map_or(0, |slash| slash + 1);
    let mut parent = [0; libc::PATH_MAX as usize + 1];
    parent.iter_mut().zip(&path[..end]).for_each(|(to, from)| *to = *from);
    note_path(engine, folder, CStr::from_bytes_until_nul(&parent).unwrap_or_default(), false);
}

/// Notes that the real call is about to change the file behind `fd`.
pub fn change(engine: &mut Handle, fd: i32) -> isize {
    if let Some(Kind::File(Some(inode))) =
        engine.endpoint(fd).map(|id| engine.world.descriptors.endpoints[id].kind)
    {
        engine.files().note_change(inode, false);
    }
    FORWARD
}

pub unsafe fn open(engine: &mut Handle, args: &Args) -> isize {
    let &[folder, name, flags, ..] = args;
    let flags = flags as i32;
    let is_temporary = flags & O_TMPFILE == O_TMPFILE;
    if flags & (O_CREAT | O_TRUNC) == 0 && !is_temporary {
        return FORWARD;
    }
    // SAFETY: the caller's promise.
    let name = unsafe { path(name) };
    let before = kernel::stat(folder as i32, name).filter(|_| !is_temporary);
    if before.is_some_and(|status| {
        status.st_mode & libc::S_IFMT != libc::S_IFREG || flags & O_TRUNC == 0
    }) {
        return FORWARD;
    }
    engine.world.files.expect_change();
    // SAFETY: the caller's promise.
    let fd = unsafe { syscall(libc::SYS_openat, args) };
    if fd >= 0 {
        engine.world.descriptors.forget(fd as i32);
        note_path(engine, fd as usize, c"", before.is_none());
        if before.is_none() && !is_temporary {
            note_parent(engine, folder, name);
        }
    }
    fd
}

/// `mkdirat`, `unlinkat` and `renameat2`.
pub unsafe fn change_folder(engine: &mut Handle, number: i64, args: &Args) -> isize {
    let &[folder, name, new_folder, new_name, ..] = args;
    engine.world.files.expect_change();
    // SAFETY: the caller's promise.
    unsafe {
        let result = syscall(number, args);
        if result == 0 {
            note_parent(engine, folder, path(name));
            match number {
                libc::SYS_mkdirat => note_path(engine, folder, path(name), true),
                libc::SYS_renameat2 => note_parent(engine, new_folder, path(new_name)),
                _ => {}
            }
        }
        result
    }
}

/// `utimensat`.
pub unsafe fn set_times(engine: &mut Handle, args: &Args) -> isize {
    let &[folder, name, times, ..] = args;
    engine.world.files.expect_change();
    // SAFETY: the caller's promise; on success the kernel has read the two times.
    unsafe {
        let result = syscall(libc::SYS_utimensat, args);
        if let Some(status) = kernel::stat(folder as i32, path(name)).filter(|_| result == 0) {
            match given::<[Stamp; 2]>(times).map_or(libc::UTIME_NOW, |[_, modified]| modified.nanos)
            {
                libc::UTIME_OMIT => {}
                libc::UTIME_NOW => engine.files().note_change(Inode::of(&status), false),
                _ => engine.world.files.note_literal_times(Inode::of(&status)),
            }
        }
        result
    }
}

/// To ask about one file over and over is to poll it.
unsafe fn note_look(engine: &mut Handle, &[folder, name, ..]: &Args) {
    // SAFETY: the caller's promise.
    let look = heap::key((folder as i32, unsafe { path(name) }));
    if engine.threads().repeats_look(look) {
        engine.turn(Turn::Poll);
    }
}

/// `faccessat`.
pub unsafe fn access(engine: &mut Handle, args: &Args) -> isize {
    // SAFETY: the caller's promise.
    unsafe { note_look(engine, args) };
    FORWARD
}

/// `newfstatat`.
pub unsafe fn stat(engine: &mut Handle, args: &Args) -> isize {
    // SAFETY: the caller's promise.
    unsafe { note_look(engine, args) };
    if !engine.world.files.has_begun() {
        return FORWARD;
    }
    // SAFETY: the caller's promise.
    let result = unsafe { syscall(libc::SYS_newfstatat, args) };
    if result == 0 {
        // SAFETY: the kernel has just filled it.
        let status = unsafe { &mut *(args[2] as *mut libc::stat) };
        let inode = Inode::of(status);
        let fields = [
            (&mut status.st_atime, &mut status.st_atime_nsec),
            (&mut status.st_mtime, &mut status.st_mtime_nsec),
            (&mut status.st_ctime, &mut status.st_ctime_nsec),
        ];
        for (field, (seconds, nanos)) in Timestamp::ALL.into_iter().zip(fields) {
            let time = engine.world.files.translate(
                &engine.model,
                inode,
                field,
                Stamp { seconds: *seconds, nanos: *nanos },
            );
            (*seconds, *nanos) = (time.seconds, time.nanos);
        }
    }
    result
}

pub unsafe fn statx(engine: &mut Handle, args: &Args) -> isize {
    // SAFETY: the caller's promise.
    unsafe { note_look(engine, args) };
    if !engine.world.files.has_begun() {
        return FORWARD;
    }
    // SAFETY: the caller's promise.
    let result = unsafe { syscall(libc::SYS_statx, args) };
    if result == 0 {
        // SAFETY: the kernel has just filled it.
        let status = unsafe { &mut *(args[4] as *mut libc::statx) };
        let inode =
            Inode(libc::makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino);
        let fields = [
            &mut status.stx_atime,
            &mut status.stx_mtime,
            &mut status.stx_ctime,
            &mut status.stx_btime,
        ];
        for (field, real) in Timestamp::ALL.into_iter().zip(fields) {
            let time = engine.world.files.translate(
                &engine.model,
                inode,
                field,
                Stamp { seconds: real.tv_sec, nanos: real.tv_nsec.into() },
            );
            (real.tv_sec, real.tv_nsec) = (time.seconds, time.nanos as u32);
        }
    }
    result
}
