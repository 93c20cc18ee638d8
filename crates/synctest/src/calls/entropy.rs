//! Seeded entropy: getrandom(2) and random(4).

use super::FORWARD;
use crate::engine::Handle;
use crate::sys::arch::Args;

pub unsafe fn get_random(engine: &mut Handle, &[buffer, length, flags, ..]: &Args) -> isize {
    let is_valid =
        matches!(flags as u32 & !libc::GRND_NONBLOCK, 0 | libc::GRND_RANDOM | libc::GRND_INSECURE);
    // SAFETY: the buffer is as long as stated.
    if is_valid { unsafe { fill(engine, buffer, length) } } else { FORWARD }
}

pub unsafe fn fill(engine: &mut Handle, buffer: usize, length: usize) -> isize {
    if !engine.entropy().is_seeded() || buffer == 0 {
        return FORWARD;
    }
    // SAFETY: the buffer is as long as stated, and is initialised before it is borrowed.
    engine.entropy().fill(unsafe {
        (buffer as *mut u8).write_bytes(0, length);
        std::slice::from_raw_parts_mut(buffer as *mut u8, length)
    });
    length as isize
}

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
#[allow(non_upper_case_globals, unused_variables)]
pub unsafe fn dispatch(
    engine: &mut Handle,
    number: i64,
    args: &Args,
) -> Option<crate::calls::Reply> {
    use crate::calls::number::*;
    let [a, b, c, ..] = *args;
    // SAFETY: the caller's promise.
    let result = unsafe {
        match number {
            SYS_getrandom => get_random(engine, args),
            _ => return None,
        }
    };
    Some(crate::calls::typed(result))
}
