//! The reads, writes and closes that stdio makes, in a bubble that has more than one process.
//!
//! They pass no symbol, so a wait in one is otherwise found only by the watchdog, a millisecond later.
//! Programs in a pipeline wait like that all the time. But stdio makes these calls through tables of
//! functions, which glibc exports.

use super::{is_in_bubble, stdio};
use crate::sys::next::next;
use crate::sys::patching::Memory;
use libc::{FILE, c_void};
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// The place of `__read` in glibc's `struct _IO_jump_t`. `__write`, `__seek` and `__close` follow it.
const READ: usize = 14;

/// The start of glibc's `struct _IO_FILE`, which is part of its binary interface.
#[repr(C)]
struct Stream {
    flags: i32,
    buffers: [usize; 13],
    fd: i32,
    others: [usize; 3],
    /// Its place in the file, or -1 if that is not known.
    offset: i64,
}

const ERROR_SEEN: i32 = 0x20;

unsafe extern "C-unwind" fn read(stream: *mut Stream, buffer: *mut c_void, size: usize) -> isize {
    // SAFETY: stdio passes a stream that it has locked, and room of that size.
    unsafe {
        match is_in_bubble() {
            true => super::io::read((*stream).fd as usize, buffer as usize, size),
            false => next!(_IO_file_read(stream, buffer, size) -> isize),
        }
    }
}

unsafe extern "C-unwind" fn write(stream: *mut Stream, data: *const c_void, size: usize) -> isize {
    let mut done = 0;
    // SAFETY: stdio passes a stream that it has locked, and that much data.
    unsafe {
        if !is_in_bubble() {
            return next!(_IO_file_write(stream, data, size) -> isize);
        }
        while done < size {
            match super::io::write((*stream).fd as usize, data as usize + done, size - done) {
                ..0 => {
                    (*stream).flags |= ERROR_SEEN;
                    break;
                }
                count => done += count as usize,
            }
        }
        if (*stream).offset >= 0 {
            (*stream).offset += done as i64;
        }
    }
    done as isize
}

unsafe extern "C-unwind" fn close(stream: *mut FILE) -> i32 {
    // SAFETY: stdio passes a stream that it has locked.
    unsafe {
        stdio::before_close((*stream.cast::<Stream>()).fd);
        next!(_IO_file_close(stream) -> i32)
    }
}

/// Puts those three in the tables, unless this glibc has something else in their places.
pub fn replace() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let Some(memory) = (!IS_DONE.swap(true, SeqCst)).then(Memory::open).flatten() else { return };
    // SAFETY: the name ends in NUL.
    let find = |name: &CStr| unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) as usize };
    let glibcs = [c"_IO_file_read", c"_IO_file_write", c"_IO_file_close"].map(find);
    let ours = [read as *const (), write as *const (), close as *const ()].map(|own| own as usize);
    for table in [c"_IO_file_jumps", c"_IO_wfile_jumps"].map(find).into_iter().filter(|&at| at != 0)
    {
        let address = table + READ * size_of::<usize>();
        // SAFETY: the table is longer than that. Each new entry does what the old one did.
        unsafe {
            let [read, write, seek, close] = *(address as *const [usize; 4]);
            if [read, write, close] == glibcs {
                let entries = [ours[0], ours[1], seek, ours[2]].map(usize::to_ne_bytes);
                memory.write(address, entries.as_flattened());
            }
        }
    }
}
