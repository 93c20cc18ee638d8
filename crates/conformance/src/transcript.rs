//! What a case has seen, as lines of output that another process compares.

use std::ffi::{CStr, c_char, c_int, c_long};
use std::fmt::Debug;

const MARK: &str = "saw> ";

/// Adds a line to the transcript.
pub fn record(what: &str, value: &dyn Debug) {
    let what: Vec<_> = what.split_whitespace().collect();
    println!("{MARK}{} => {value:?}", what.join(" "));
}

/// The transcript within a process's `output`.
pub fn lines(output: &str) -> Vec<&str> {
    output.lines().filter_map(|line| Some(line.split_once(MARK)?.1)).collect()
}

/// `record` for the cases written in C.
///
/// # Safety
/// `what` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn conformance_record(what: *const c_char, value: c_long, errno: c_int) {
    // SAFETY: the caller's promise.
    let what = unsafe { CStr::from_ptr(what) }.to_string_lossy();
    record(&what, &if value == -1 { Err(errno) } else { Ok(value) });
}
