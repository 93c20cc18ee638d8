//! The two variables that carry the bubble into a program, and their removal once it is there.
//!
//! This file edits `environ` itself. A program may define its own `getenv` and `unsetenv`, as bash
//! does, and those do not work before its `main`.

use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const TICKET: &str = "SYNCTEST_AMBIENT";
const PRELOAD: &str = "LD_PRELOAD";

/// A list of C strings that ends with a null pointer, such as `argv` or `environ`.
pub type Strings = *const *const c_char;

unsafe extern "C" {
    static mut environ: *mut *const c_char;
}

/// What admits one process to the ambient bubble.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The file that holds the [`Orders`](super::Orders).
    pub orders: PathBuf,
    /// After an exec, where the calendar started and how far the clock has run.
    pub resume: Option<(SystemTime, Duration)>,
}

impl Ticket {
    /// The variables to set, given what `LD_PRELOAD` would be without synctest.
    pub fn variables(&self, library: &Path, preload: Option<&OsStr>) -> [(&str, OsString); 2] {
        let mut ticket = self.orders.clone().into_os_string();
        if let Some((start, elapsed)) = self.resume {
            let start = start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            let [start, elapsed] = [start, elapsed].map(humantime::format_duration);
            ticket.push(format!(",{start},{elapsed}"));
        }
        let preloads: Vec<_> = [library.as_os_str()].into_iter().chain(preload).collect();
        [(TICKET, ticket), (PRELOAD, preloads.join(OsStr::new(":")))]
    }

    /// The ticket in this process's environment.
    pub(super) fn find() -> Option<Self> {
        // SAFETY: the C runtime keeps `environ` a valid list, and this runs before `main`.
        let text = unsafe { entries(current()) }.find_map(|entry| value(entry, TICKET))?;
        let mut parts = text.to_str()?.split(',');
        let orders = parts.next()?.into();
        let mut time = || humantime::parse_duration(parts.next()?).ok();
        let resume = time().map(|start| SystemTime::UNIX_EPOCH + start).zip(time());
        Some(Self { orders, resume })
    }

    /// `list` with this ticket and the library added.
    ///
    /// # Safety
    /// `list` is null or a valid list.
    pub(super) unsafe fn add_to(&self, library: &Path, list: Strings) -> Vec<CString> {
        // SAFETY: the caller's promise.
        let entries = || unsafe { entries(list) };
        let variables = self.variables(library, entries().find_map(|entry| value(entry, PRELOAD)));
        let kept =
            entries().filter(|entry| value(entry, TICKET).or(value(entry, PRELOAD)).is_none());
        let added = variables.into_iter().map(|(name, value)| entry(name, &value));
        kept.map(CStr::to_owned).chain(added).collect()
    }
}

/// This process's environment.
pub fn current() -> Strings {
    // SAFETY: a plain read of the pointer, as libc's own `execv` makes.
    unsafe { environ }.cast_const()
}

/// Takes the ticket and the library out of this process's environment.
///
/// # Safety
/// No other thread uses the environment.
pub(super) unsafe fn restore(library: &Path) {
    let original = |entry: &'static CStr| match value(entry, PRELOAD) {
        Some(preloads) => {
            let others = preloads.as_bytes().split(|&byte| byte == b':');
            let others = others.map(OsStr::from_bytes).filter(|&path| path != library);
            let others: Vec<_> = others.collect();
            let joined = || self::entry(PRELOAD, &others.join(OsStr::new(":")));
            (!others.is_empty()).then(|| joined().into_raw().cast_const())
        }
        None => value(entry, TICKET).is_none().then_some(entry.as_ptr()),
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
