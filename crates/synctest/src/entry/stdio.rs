//! The functions of `<stdio.h>` that open, flush and close a stream, all past libc's symbols.

use super::{is_in_bubble, replace, with_errno};
use crate::engine::io::note_close;
use crate::engine::with_engine;

/// Called before libc closes `fd` by a route of its own.
fn before_close(fd: i32) {
    if fd >= 0 && with_engine(|engine| crate::calls::io::descriptors::forget(engine, fd)).is_none()
    {
        note_close(fd);
    }
}

/// stdio reads and writes without passing a symbol.
fn before_stream(mode: usize) {
    // SAFETY: the program passed a mode, which is a string.
    let only_reads = matches!(unsafe { std::ffi::CStr::from_ptr(mode as *const _) }.to_bytes(), [b'r', rest @ ..] if !rest.contains(&b'+'));
    if !only_reads {
        with_engine(|engine| {
            engine.world.files.expect_change();
            engine.world.files.has_streams = true;
        });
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
        with_engine(|engine| crate::calls::io::files::change(engine, fd));
    }
}

replace! {
    fn fflush(stream) {
        before_flush(stream);
        real!()
    }
    fn fclose(stream) {
        // The last of its data must be written while the descriptor is still known.
        let flushed = if is_in_bubble() { fflush(stream) as i32 } else { 0 };
        let errno = crate::sys::kernel::errno();
        before_close(libc::fileno(stream as *mut _));
        let closed = real!();
        if flushed == 0 { closed } else { with_errno(-errno as isize) }
    }
    fn pclose(stream) {
        before_close(libc::fileno(stream as *mut _));
        real!()
    }
    fn fopen(path, mode) {
        before_stream(mode);
        real!()
    }
    fn fopen64(path, mode) {
        before_stream(mode);
        real!()
    }
    fn fdopen(fd, mode) {
        before_stream(mode);
        with_engine(|engine| engine.world.descriptors.note_stream(fd as i32));
        real!()
    }
}
