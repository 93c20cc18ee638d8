//! The functions of `<stdio.h>` that open, flush and close a stream, all past libc's symbols. A folder
//! is read and closed in the same way.

use super::{is_in_bubble, replace, shell};
use crate::calls::io::{descriptors, files};
use crate::engine::io::{Inode, note_close};
use crate::engine::with_engine;
use crate::sys::kernel;
use crate::sys::next::look_up;
use crate::sys::variadic::pass_on;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Called before libc closes `fd` by a route of its own.
pub(super) fn before_close(fd: i32) {
    if fd >= 0 && with_engine(|handle| descriptors::before_close(handle, fd)).is_none() {
        note_close(fd);
    }
}

/// stdio reads and writes without passing a symbol.
unsafe fn before_stream(mode: usize) {
    // SAFETY: the program passed a mode, which is a string.
    let only_reads = matches!(unsafe { std::ffi::CStr::from_ptr(mode as *const _) }.to_bytes(), [b'r', rest @ ..] if !rest.contains(&b'+'));
    if !only_reads {
        with_engine(|handle| handle.files().expect_stream());
    }
}

unsafe fn before_flush(stream: usize) {
    if is_in_bubble()
        && stream != 0
        // SAFETY: the program passed null or a stream.
        && unsafe { crate::sys::next::next!(__fpending(stream) -> usize) } != 0
    {
        // SAFETY: as above.
        let fd = unsafe { libc::fileno(stream as *mut _) };
        with_engine(|handle| files::note_change(handle, fd));
    }
}

/// Whether this is the entry for a hidden descriptor, in the list of the process's own.
unsafe fn is_hidden(folder: usize, entry: *const libc::dirent64) -> bool {
    // SAFETY: libc has given the entry for that folder, and its name ends in NUL.
    let (name, folder) = unsafe {
        (
            std::ffi::CStr::from_ptr((&raw const (*entry).d_name).cast()),
            libc::dirfd(folder as *mut _),
        )
    };
    let Some(fd) = name.to_str().ok().and_then(|name| name.parse().ok()) else { return false };
    let inode = |fd, path| kernel::stat(fd, path).map(|status| Inode::of(&status));
    let is_listed = || inode(folder, c"") == inode(libc::AT_FDCWD, c"/proc/self/fd");
    with_engine(|handle| handle.descriptors().is_forbidden(fd) && is_listed()) == Some(true)
}

replace! {
    fn fflush(stream) {
        before_flush(stream);
        real!()
    }
    fn fclose(stream) {
        shell::closing(stream, |_| {
            // The last of its data must be written while the descriptor is still known.
            let flushed = if is_in_bubble() { fflush(stream) as i32 } else { 0 };
            let errno = kernel::errno();
            before_close(libc::fileno(stream as *mut _));
            let closed = real!();
            if flushed == 0 {
                return closed;
            }
            kernel::set_errno(errno);
            libc::EOF as isize
        })
    }
    fn pclose(stream) {
        shell::closing(stream, |is_ours| {
            if is_ours {
                return fclose(stream);
            }
            before_close(libc::fileno(stream as *mut _));
            real!()
        })
    }
    fn fopen(path, mode) {
        before_stream(mode);
        real!()
    }
    fn fopen64(path, mode) {
        before_stream(mode);
        real!()
    }
    fn tmpfile() { tmpfile64() }
    fn tmpfile64() {
        with_engine(|handle| handle.files().expect_stream());
        real!()
    }
    fn freopen(path, mode, stream) { freopen64(path, mode, stream) }
    fn freopen64(path, mode, stream) {
        before_flush(stream);
        before_stream(mode);
        before_close(libc::fileno(stream as *mut _));
        real!()
    }
    fn readdir(folder) { readdir64(folder) }
    fn readdir64(folder) {
        loop {
            let entry = real!();
            if entry == 0 || !is_in_bubble() || !is_hidden(folder, entry as *const libc::dirent64) {
                break entry;
            }
        }
    }
    fn closedir(folder) {
        if folder != 0 {
            before_close(libc::dirfd(folder as *mut _));
        }
        real!()
    }
    fn fdopen(fd, mode) {
        before_stream(mode);
        with_engine(|handle| handle.descriptors().note_stream(fd as i32));
        real!()
    }
}

/// `dprintf` and its kin write to a descriptor without passing a symbol.
fn before_print(fd: i32) {
    with_engine(|handle| {
        files::note_change(handle, fd);
        handle.descriptors().note_stream(fd);
    });
}

macro_rules! print_to_descriptor {
    ($($name:ident)*) => {$(
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $name() {
                pass_on!(find_real)
            }

            extern "C" fn find_real(fd: i32) -> usize {
                static CACHE: AtomicUsize = AtomicUsize::new(0);
                before_print(fd);
                match CACHE.load(Relaxed) {
                    0 => look_up(concat!(stringify!($name), "\0"), &CACHE),
                    address => address,
                }
            }
        };
    )*};
}
print_to_descriptor!(dprintf __dprintf_chk vdprintf __vdprintf_chk);
