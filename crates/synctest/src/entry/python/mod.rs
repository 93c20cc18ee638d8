//! The C interface that the Python package calls. `python/synctest/_engine.py` is its other half.
//!
//! Times are in nanoseconds. A function that returns text returns null for none, and the text lasts
//! until the calling thread's next such call. A list of options has names and values in turn, and
//! ends with null.

mod net;

use crate::engine::life::retune;
use crate::engine::{self, with_engine};
use crate::harness::python::forks;
use crate::harness::python::tests::{self, Plan};
use crate::model::{Point, Stamp, nanoseconds};
use crate::sys::kernel;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::time::Duration;
use synctest_options::Options;

type Text = *const c_char;

fn give(text: Option<String>) -> Text {
    thread_local!(static LAST: RefCell<CString> = RefCell::default());
    let Some(text) = text else { return std::ptr::null() };
    LAST.set(CString::new(text.replace('\0', " ")).unwrap_or_default());
    LAST.with_borrow(|text| text.as_ptr())
}

/// # Safety
/// `text` is a C string.
unsafe fn take(text: Text) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// `list` is a list of options.
unsafe fn options(mut list: *const Text) -> Result<Options, String> {
    let mut options = Options::default();
    // SAFETY: the caller's promise.
    unsafe {
        while !(*list).is_null() {
            let (name, text) = (take(*list), take(*list.add(1)));
            options.set(&name, &text).map_err(|why| format!("invalid {name} {text:?}: {why}"))?;
            list = list.add(2);
        }
    }
    Ok(options)
}

/// The library's version, which must be the package's.
#[unsafe(no_mangle)]
extern "C" fn synctest_version() -> Text {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Whether the calling thread is in a bubble that does not stand by.
#[unsafe(no_mangle)]
extern "C" fn synctest_is_active() -> bool {
    with_engine(|handle| !retune::stands_by(handle)).unwrap_or(false)
}

#[unsafe(no_mangle)]
extern "C" fn synctest_is_in_bubble() -> bool {
    super::is_in_bubble()
}

#[unsafe(no_mangle)]
extern "C" fn synctest_elapsed() -> u64 {
    engine::elapsed().map_or(0, nanoseconds)
}

#[unsafe(no_mangle)]
extern "C" fn synctest_wait() {
    engine::wait();
}

/// Returns whether there was a deadline.
#[unsafe(no_mangle)]
extern "C" fn synctest_step(elapsed: &mut u64) -> bool {
    engine::step().flatten().map(|time| *elapsed = nanoseconds(time)).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn synctest_set_system_time(seconds: i64, nanos: u32) {
    engine::set_system_time(Stamp { seconds, nanos: nanos.into() }.into());
}

/// Lets a seed choose another thread. `line` stands for the place, and is the same in every run.
#[unsafe(no_mangle)]
extern "C" fn synctest_offer_switch(line: u16) {
    with_engine(|handle| {
        if handle.model().is_seeded() {
            handle.offer_switch_at(Point::call(u32::from(line) | 1 << u16::BITS));
        }
    });
}

/// Gives the calling thread the name that reports and timelines show.
#[unsafe(no_mangle)]
unsafe extern "C" fn synctest_name_thread(name: Text) {
    // SAFETY: the package passes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    with_engine(|handle| retune::name_thread(handle, name.to_bytes()));
}

/// Reads one of the machine's clocks.
#[unsafe(no_mangle)]
extern "C" fn synctest_real_time(clock: libc::clockid_t) -> u64 {
    let read = || kernel::read_clock(clock).span();
    with_engine(|_| read()).unwrap_or_else(read)
}

/// A time below zero cancels the alarm.
#[unsafe(no_mangle)]
extern "C" fn synctest_set_alarm(after: i64) -> Text {
    give(tests::set_alarm(after.try_into().ok().map(Duration::from_nanos)).err())
}

#[unsafe(no_mangle)]
extern "C" fn synctest_may_begin() -> bool {
    tests::may_begin()
}

/// A `channel` below zero is none.
#[unsafe(no_mangle)]
extern "C" fn synctest_begin_session(signal: i32, channel: i32) {
    tests::begin_session(signal, (channel >= 0).then_some(channel));
}

#[unsafe(no_mangle)]
extern "C" fn synctest_end_session() {
    tests::end_session();
}

#[unsafe(no_mangle)]
extern "C" fn synctest_fork_obstacle() -> Text {
    give(forks::obstacle().map(str::to_owned))
}

#[unsafe(no_mangle)]
extern "C" fn synctest_prepare_fork() {
    forks::prepare();
}

#[unsafe(no_mangle)]
extern "C" fn synctest_resume_in_fork() {
    forks::resume();
}

#[unsafe(no_mangle)]
extern "C" fn synctest_has_chosen() -> bool {
    with_engine(|handle| retune::has_chosen(handle)) == Some(true)
}

/// Checks the options, and fills `plan` unless it returns an error.
#[unsafe(no_mangle)]
unsafe extern "C" fn synctest_plan(list: *const Text, plan: &mut Plan) -> Text {
    // SAFETY: the package passes a list of options.
    let options = unsafe { options(list) };
    give(options.and_then(|options| Plan::of(&options)).map(|made| *plan = made).err())
}

/// The list may be null.
#[unsafe(no_mangle)]
unsafe extern "C" fn synctest_start_children_for(list: *const Text) {
    // SAFETY: the package passes a list of options.
    let options = (!list.is_null()).then(|| unsafe { options(list) });
    tests::start_children_for(options.and_then(Result::ok).as_ref());
}

/// With a null `fresh`, entropy is real.
#[unsafe(no_mangle)]
unsafe extern "C" fn synctest_begin(name: Text, list: *const Text, fresh: Option<&u64>) -> Text {
    // SAFETY: the package passes a C string and a list of options.
    let (name, options) = unsafe { (take(name), options(list)) };
    give(options.and_then(|options| tests::begin(&name, &options, fresh.copied())).err())
}

#[unsafe(no_mangle)]
extern "C" fn synctest_failure() -> Text {
    give(tests::failure())
}

#[unsafe(no_mangle)]
extern "C" fn synctest_replay_warning() -> Text {
    give(tests::replay_warning())
}

#[unsafe(no_mangle)]
extern "C" fn synctest_end() -> Text {
    give(tests::end().err())
}
