//! Seeded entropy: getrandom(2) and random(4).

use super::Reply;
use super::Stop::Forward;
use super::io::args::Buffers;
use crate::engine::Handle;
use crate::sys::arch::Args;

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe fn dispatch(handle: &mut Handle, number: i64, &[a, b, c, ..]: &Args) -> Option<Reply> {
    // SAFETY: the caller's promise.
    (number == libc::SYS_getrandom)
        .then(|| get_random(handle, unsafe { Buffers::one(a, b) }, c as u32))
}

fn get_random(handle: &mut Handle, buffer: Buffers, flags: u32) -> Reply {
    match flags & !libc::GRND_NONBLOCK {
        0 | libc::GRND_RANDOM | libc::GRND_INSECURE => fill(handle, buffer),
        _ => Err(Forward),
    }
}

pub fn fill(handle: &mut Handle, buffers: Buffers) -> Reply {
    let entropy = handle.entropy();
    let is_filled = entropy.is_seeded() && buffers.fill(|bytes| entropy.fill(bytes));
    if is_filled { Ok(buffers.len()) } else { Err(Forward) }
}
