//! Marks each panic in the timeline when it begins, before any destructor has run or blocked.

use super::replace;
use crate::engine;

/// The first word of the exception that a Rust panic raises. Older compilers have it in reverse.
const RUST: [u64; 2] = [u64::from_le_bytes(*b"MOZ\0RUST"), u64::from_be_bytes(*b"MOZ\0RUST")];

replace! {
    fn _Unwind_RaiseException(exception) {
        if RUST.contains(&*(exception as *const u64)) {
            engine::with_engine(|handle| handle.note_panic());
        }
        real!()
    }
}
