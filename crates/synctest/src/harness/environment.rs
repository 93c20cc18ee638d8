//! The variables that carry orders and the preloaded library into a process, and their removal.
//!
//! This file reads and edits `environ` itself. A program may define its own `getenv` and
//! `unsetenv`, as bash does, and those do not work before its `main`.

use super::protocol::wire::Wire;
use super::protocol::{Orders, Work};
use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::OnceLock;

pub const ORDERS: &str = "SYNCTEST_ORDERS";
pub const PRELOAD: &str = "LD_PRELOAD";

/// A list of C strings that ends with a null pointer, such as `argv` or `environ`.
pub type Strings = *const *const c_char;

unsafe extern "C" {
    static mut environ: *mut *const c_char;
}

/// The variables that carry `orders`, given what `LD_PRELOAD` would be without synctest.
pub fn variables(
    orders: &Orders,
    preload: impl FnOnce() -> Option<OsString>,
) -> Vec<(&'static str, OsString)> {
    let mut variables = vec![(ORDERS, OsString::from_vec(orders.encode()))];
    if let Work::Program(program) = &orders.work {
        let libraries: Vec<_> =
            [program.library.clone().into()].into_iter().chain(preload()).collect();
        variables.push((PRELOAD, libraries.join(OsStr::new(":"))));
    }
    variables
}

/// The orders that this process started with.
pub fn orders() -> Option<&'static Orders> {
    static RECEIVED: OnceLock<Option<Orders>> = OnceLock::new();
    // SAFETY: the C runtime keeps `environ` a valid list, and the first call comes before `main`.
    let find = || unsafe { find(current(), ORDERS) };
    RECEIVED.get_or_init(|| Orders::decode(find()?.as_bytes())).as_ref()
}

/// The entries that carry a command's `orders` into a program whose environment would be `list`.
///
/// # Safety
/// `list` is null or a valid list.
pub unsafe fn entries_for(orders: &Orders, list: Strings) -> Vec<CString> {
    // SAFETY: the caller's promise.
    let preload = || unsafe { find(list, PRELOAD) }.map(OsStr::to_owned);
    variables(orders, preload).into_iter().map(|(name, value)| entry(name, &value)).collect()
}

/// `list` with the `added` entries in place of any with the same names. It points into both.
///
/// # Safety
/// `list` is null or a valid list.
pub unsafe fn with_entries(list: Strings, added: &[CString]) -> Vec<*const c_char> {
    let names: Vec<_> = added
        .iter()
        .filter_map(|entry| entry.as_bytes().split_inclusive(|&byte| byte == b'=').next())
        .collect();
    // SAFETY: the caller's promise.
    let kept = unsafe { entries(list) }
        .filter(|entry| !names.iter().any(|name| entry.to_bytes().starts_with(name)));
    let all = kept.chain(added.iter().map(CString::as_c_str));
    all.map(CStr::as_ptr).chain([std::ptr::null()]).collect()
}

/// The value of a variable.
///
/// # Safety
/// `list` is null, or a valid list for as long as the result is used.
pub unsafe fn find<'a>(list: Strings, name: &str) -> Option<&'a OsStr> {
    // SAFETY: the caller's promise.
    unsafe { entries(list) }.find_map(|entry| value(entry, name))
}

/// This process's environment.
pub fn current() -> Strings {
    // SAFETY: a plain read of the pointer, as libc's own `execv` makes.
    unsafe { environ }.cast_const()
}

/// Takes one of synctest's variables and the library out of this process's environment.
///
/// # Safety
/// No other thread uses the environment.
pub unsafe fn restore(variable: &str, library: &Path) {
    let original = |entry: &'static CStr| match value(entry, PRELOAD) {
        Some(preloads) => {
            let others = preloads.as_bytes().split(|&byte| byte == b':');
            let others = others.map(OsStr::from_bytes).filter(|&path| path != library);
            let others: Vec<_> = others.collect();
            let joined = || self::entry(PRELOAD, &others.join(OsStr::new(":")));
            (!others.is_empty()).then(|| joined().into_raw().cast_const())
        }
        None => value(entry, variable).is_none().then_some(entry.as_ptr()),
    };
    // SAFETY: `environ` is a valid list that only this thread uses, and it gets no longer.
    unsafe {
        let kept = entries(current()).filter_map(original).chain([std::ptr::null()]);
        let kept: Vec<_> = kept.collect();
        environ.copy_from_nonoverlapping(kept.as_ptr(), kept.len());
    }
}

/// # Safety
/// `list` is null, or a valid list for as long as the result is used.
pub unsafe fn entries<'a>(list: Strings) -> impl Iterator<Item = &'a CStr> {
    (0..).map_while(move |index| {
        // SAFETY: the walk stops at the null pointer that ends the list.
        unsafe {
            let entry = *list.as_ref().map(|_| list.add(index))?;
            (!entry.is_null()).then(|| CStr::from_ptr(entry))
        }
    })
}

fn value<'a>(entry: &'a CStr, name: &str) -> Option<&'a OsStr> {
    entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=").map(OsStr::from_bytes)
}

pub fn entry(name: &str, value: &OsStr) -> CString {
    let text = [OsStr::new(name), value].join(OsStr::new("="));
    CString::new(text.into_vec()).unwrap_or_default()
}
