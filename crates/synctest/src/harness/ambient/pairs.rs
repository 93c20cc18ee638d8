//! The format of the files that a command and its program share: keys and values, each ended by a
//! NUL. A reader skips the keys that it does not know, as the program may link another release.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Appends one pair to `file`.
pub fn push(file: &mut Vec<u8>, key: &str, value: impl AsRef<OsStr>) {
    for field in [key.as_bytes(), value.as_ref().as_bytes()] {
        file.extend(field.iter().filter(|&&byte| byte != 0));
        file.push(0);
    }
}

/// The pairs of `file`, in order.
pub fn parse(file: &[u8]) -> impl Iterator<Item = (&str, &OsStr)> {
    let mut fields = file.split(|&byte| byte == 0);
    std::iter::from_fn(move || {
        Some((str::from_utf8(fields.next()?).ok()?, OsStr::from_bytes(fields.next()?)))
    })
}
