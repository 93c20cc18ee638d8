//! The functions that give entropy.

use super::{or_real, replace, system_calls, untyped_call};
use crate::calls::FORWARD;

system_calls! {
    getrandom(a, b, c) => cancellable SYS_getrandom(a, b, c);
}

replace! {
    fn getentropy(buffer, length) {
        match if length > 256 { FORWARD } else { untyped_call!(SYS_getrandom(buffer, length)) } {
            FORWARD => real!(),
            _ => 0,
        }
    }
    fn arc4random_buf(buffer, length) { or_real!(untyped_call!(SYS_getrandom(buffer, length)), real!()) }
    fn arc4random() {
        let mut value = 0_u32;
        match untyped_call!(SYS_getrandom(&raw mut value, 4)) {
            FORWARD => real!(),
            _ => value as isize,
        }
    }
    // glibc's own calls `arc4random` past its symbol. With 64 bits the bias is under 2^-32.
    fn arc4random_uniform(bound) {
        let mut value = 0_u64;
        match untyped_call!(SYS_getrandom(&raw mut value, 8)) {
            FORWARD => real!(),
            _ => value.checked_rem((bound as u32).into()).unwrap_or(0) as isize,
        }
    }
}
