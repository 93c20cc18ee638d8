//! File timestamps: which calls change a file, and what stat(2) then reports.

use super::args::{Array, Path};
use crate::calls::Reply;
use crate::calls::Stop::Forward;
use crate::calls::args::{Call, In};
use crate::engine::Handle;
use crate::engine::io::{Direction, Inode, Route, Timestamp};
use crate::heap;
use crate::model::{Stamp, Turn};
use crate::sys::kernel;
use libc::{O_CREAT, O_TMPFILE, O_TRUNC};
use std::ffi::CStr;

/// A file, as the `at` calls name it.
#[derive(Clone, Copy)]
pub struct Entry {
    pub folder: i32,
    pub path: Path,
}

fn note_path(handle: &mut Handle, folder: i32, path: &CStr, is_new: bool) {
    if let Some(status) = kernel::stat(folder, path) {
        handle.files().note_change(Inode::of(&status), is_new);
    }
}

/// Notes a change to the folder that holds the entry.
fn note_parent(handle: &mut Handle, entry: Entry) {
    let path = entry.path.get().to_bytes();
    let slash = path[..path.len().saturating_sub(1)].iter().rposition(|&byte| byte == b'/');
    let mut parent = [0; libc::PATH_MAX as usize + 1];
    let end = slash.map_or(0, |slash| slash + 1);
    parent.iter_mut().zip(&path[..end]).for_each(|(to, from)| *to = *from);
    note_path(handle, entry.folder, CStr::from_bytes_until_nul(&parent).unwrap_or_default(), false);
}

/// Notes a change to the file behind `fd`, if it is one.
pub fn note_change(handle: &mut Handle, fd: i32) {
    if let Some(Route::File(inode)) =
        handle.endpoint(fd).map(|id| handle.descriptors().route(id, Direction::Out))
    {
        handle.files().note_change(inode, false);
    }
}

/// A real call that changes the file behind `fd`.
pub fn change(handle: &mut Handle, fd: i32) -> Reply {
    note_change(handle, fd);
    Err(Forward)
}

fn changing(handle: &mut Handle, call: Call) -> Reply {
    handle.files().expect_change();
    call.make()
}

pub fn open(handle: &mut Handle, entry: Entry, flags: i32, call: Call) -> Reply {
    let is_temporary = flags & O_TMPFILE == O_TMPFILE;
    if flags & (O_CREAT | O_TRUNC) == 0 && !is_temporary {
        return Err(Forward);
    }
    let before = kernel::stat(entry.folder, entry.path.get()).filter(|_| !is_temporary);
    let stays =
        |status: libc::stat| status.st_mode & libc::S_IFMT != libc::S_IFREG || flags & O_TRUNC == 0;
    if before.is_some_and(stays) {
        return Err(Forward);
    }
    let fd = changing(handle, call)?;
    handle.descriptors().forget(fd as i32);
    note_path(handle, fd as i32, c"", before.is_none());
    if before.is_none() && !is_temporary {
        note_parent(handle, entry);
    }
    Ok(fd)
}

pub fn truncate(handle: &mut Handle, entry: Entry, call: Call) -> Reply {
    changing(handle, call).inspect(|_| note_path(handle, entry.folder, entry.path.get(), false))
}

/// Notes that this entry has just been made.
pub fn note_made(handle: &mut Handle, entry: Entry) {
    note_parent(handle, entry);
    note_path(handle, entry.folder, entry.path.get(), true);
}

/// `mkdirat` and `mknodat`.
pub fn make(handle: &mut Handle, entry: Entry, call: Call) -> Reply {
    changing(handle, call).inspect(|_| note_made(handle, entry))
}

/// A call that adds or removes these entries.
pub fn change_folders(handle: &mut Handle, entries: &[Entry], call: Call) -> Reply {
    changing(handle, call).inspect(|_| entries.iter().for_each(|&entry| note_parent(handle, entry)))
}

/// `utimensat`.
pub fn set_times(handle: &mut Handle, entry: Entry, times: In<[Stamp; 2]>, call: Call) -> Reply {
    changing(handle, call)?;
    let Some(status) = kernel::stat(entry.folder, entry.path.get()) else { return Ok(0) };
    let inode = Inode::of(&status);
    match times.get() {
        Some([_, Stamp { nanos: libc::UTIME_OMIT, .. }]) => {}
        None | Some([_, Stamp { nanos: libc::UTIME_NOW, .. }]) => {
            handle.files().note_change(inode, false)
        }
        // The disk keeps real times, so that a build after the bubble is neither fresh nor stale by mistake.
        Some([accessed, modified]) => match handle.files().to_real(modified) {
            Some(real)
                if [status.st_mtime, status.st_mtime_nsec]
                    == [modified.seconds, modified.nanos] =>
            {
                let accessed = handle.files().to_real(accessed).unwrap_or(accessed);
                kernel::set_file_times(entry.folder, entry.path.get(), [accessed, real]);
                handle.files().note_given_time(inode, modified);
            }
            // The file system may have rounded them.
            _ => {
                let is_given = !matches!(accessed.nanos, libc::UTIME_OMIT | libc::UTIME_NOW);
                let accessed = Stamp { seconds: status.st_atime, nanos: status.st_atime_nsec };
                let modified = Stamp { seconds: status.st_mtime, nanos: status.st_mtime_nsec };
                handle.files().note_literal_times(inode, is_given.then_some(accessed), modified);
            }
        },
    }
    Ok(0)
}

/// Python keeps the time of each source in its cache of compiled code, and rewrites the cache if that
/// differs in either direction.
fn must_match(entry: Entry) -> bool {
    entry.path.get().to_bytes().ends_with(b".py")
}

/// To ask about one file over and over is to poll it.
fn note_look(handle: &mut Handle, entry: Entry) {
    if handle.threads().repeats_look(heap::key((entry.folder, entry.path.get()))) {
        handle.turn(Turn::Poll);
    }
}

/// `faccessat`.
pub fn access(handle: &mut Handle, entry: Entry) -> Reply {
    note_look(handle, entry);
    Err(Forward)
}

/// Makes a call that fills `result`, and lets `translate` change that.
fn ask<T: Copy>(
    handle: &mut Handle,
    entry: Entry,
    result: Array<T>,
    call: Call,
    translate: impl FnOnce(&mut Handle, &mut T),
) -> Reply {
    note_look(handle, entry);
    if !handle.files().has_begun() {
        return Err(Forward);
    }
    call.make()?;
    if let Some(mut status) = result.get(0) {
        translate(handle, &mut status);
        result.set(0, status);
    }
    Ok(0)
}

pub fn stat(handle: &mut Handle, entry: Entry, result: Array<libc::stat>, call: Call) -> Reply {
    ask(handle, entry, result, call, |handle, status| {
        let inode = Inode::of(status);
        let fields = [
            (&mut status.st_atime, &mut status.st_atime_nsec),
            (&mut status.st_mtime, &mut status.st_mtime_nsec),
            (&mut status.st_ctime, &mut status.st_ctime_nsec),
        ];
        for (field, (seconds, nanos)) in Timestamp::ALL.into_iter().zip(fields) {
            let time = handle.files().translate(
                inode,
                field,
                Stamp { seconds: *seconds, nanos: *nanos },
                must_match(entry),
            );
            (*seconds, *nanos) = (time.seconds, time.nanos);
        }
    })
}

/// `statx`.
pub fn stat_extended(
    handle: &mut Handle,
    entry: Entry,
    result: Array<libc::statx>,
    call: Call,
) -> Reply {
    ask(handle, entry, result, call, |handle, status| {
        let inode = Inode::of_extended(status);
        let fields = [
            &mut status.stx_atime,
            &mut status.stx_mtime,
            &mut status.stx_ctime,
            &mut status.stx_btime,
        ];
        for (field, real) in Timestamp::ALL.into_iter().zip(fields) {
            let time = Stamp { seconds: real.tv_sec, nanos: real.tv_nsec.into() };
            let time = handle.files().translate(inode, field, time, must_match(entry));
            (real.tv_sec, real.tv_nsec) = (time.seconds, time.nanos as u32);
        }
    })
}
