//! The functions that give entropy.

use super::{call, replace, system_calls, to_libc};

system_calls! {
    getrandom(a, b, c) => cancellable SYS_getrandom(a, b, c);
}

/// `None` if entropy is real.
fn draw() -> Option<u32> {
    let mut value = 0_u32;
    // SAFETY: the buffer is as long as stated.
    unsafe { call!(SYS_getrandom(&raw mut value, 4)) }.ok().map(|_| value)
}

/// A number below `bound`, with no bias: the draws that would give one are skipped.
fn draw_below(bound: u32) -> Option<u32> {
    let least = bound.wrapping_neg().checked_rem(bound)?;
    std::iter::from_fn(draw).find(|&value| value >= least).map(|value| value % bound)
}

replace! {
    fn getentropy(buffer, length) {
        if length > 256 { real!() } else { to_libc!(call!(SYS_getrandom(buffer, length)).map(|_| 0), real!()) }
    }
    fn arc4random_buf(buffer, length) { to_libc!(call!(SYS_getrandom(buffer, length)), real!()) }
    fn arc4random() { draw().map_or_else(|| real!(), |value| value as isize) }
    fn arc4random_uniform(bound) { draw_below(bound as u32).map_or_else(|| real!(), |value| value as isize) }
}
