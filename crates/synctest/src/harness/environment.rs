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
    let find = || unsafe { entries(current()) }.find_map(|entry| value(entry, ORDERS));
    RECEIVED.get_or_init(|| Orders::decode(find()?.as_bytes())).as_ref()
}

/// `list` with the variables that carry a command's `orders`.
///
/// # Safety
/// `list` is null or a valid list.
pub unsafe fn with_orders(list: Strings, orders: &Orders) -> Vec<CString> {
    // SAFETY: the caller's promise.
    let entries = || unsafe { entries(list) };
    let preload = || entries().find_map(|entry| value(entry, PRELOAD)).map(OsStr::to_owned);
    let kept = entries().filter(|entry| value(entry, ORDERS).or(value(entry, PRELOAD)).is_none());
    let added = variables(orders, preload).into_iter().map(|(name, value)| entry(name, &value));
    kept.map(CStr::to_owned).chain(added).collect()
}

/// This process's environment.
pub fn current() -> Strings {
    // SAFETY: a plain read of the pointer, as libc's own `execv` makes.
    unsafe { environ }.cast_const()
}

/// Takes the orders and the library out of this process's environment.
///
/// # Safety
/// No other thread uses the environment.
pub unsafe fn restore(library: &Path) {
    let original = |entry: &'static CStr| match value(entry, PRELOAD) {
        Some(preloads) => {
            let others = preloads.as_bytes().split(|&byte| byte == b':');
            let others = others.map(OsStr::from_bytes).filter(|&path| path != library);
            let others: Vec<_> = others.collect();
            let joined = || self::entry(PRELOAD, &others.join(OsStr::new(":")));
            (!others.is_empty()).then(|| joined().into_raw().cast_const())
        }
        None => value(entry, ORDERS).is_none().then_some(entry.as_ptr()),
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
unsafe fn entries<'a>(list: Strings) -> impl Iterator<Item = &'a CStr> {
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

fn entry(name: &str, value: &OsStr) -> CString {
    let text = [OsStr::new(name), value].join(OsStr::new("="));
    CString::new(text.into_vec()).unwrap_or_default()
}
