//! Seeded entropy: getrandom(2) and random(4).

use super::FORWARD;
use crate::engine::Engine;
use crate::sys::arch::Args;

pub unsafe fn get_random(engine: &mut Engine, &[buffer, length, flags, ..]: &Args) -> isize {
    let is_valid =
        matches!(flags as u32 & !libc::GRND_NONBLOCK, 0 | libc::GRND_RANDOM | libc::GRND_INSECURE);
    // SAFETY: the buffer is as long as stated.
    if is_valid { unsafe { fill(engine, buffer, length) } } else { FORWARD }
}

pub unsafe fn fill(engine: &mut Engine, buffer: usize, length: usize) -> isize {
    if !engine.has_entropy() || buffer == 0 {
        return FORWARD;
    }
    // SAFETY: the buffer is as long as stated, and is initialised before it is borrowed.
    engine.draw_entropy(unsafe {
        (buffer as *mut u8).write_bytes(0, length);
        std::slice::from_raw_parts_mut(buffer as *mut u8, length)
    });
    length as isize
}
