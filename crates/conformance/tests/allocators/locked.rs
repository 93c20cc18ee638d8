//! libc calls the program's allocator to start a thread, and another thread may have its lock.

use std::ffi::c_void;
use std::sync::Mutex;
use std::thread;
use synctest_conformance::time::{HOUR, takes};

static LOCK: Mutex<()> = Mutex::new(());

unsafe extern "C" {
    safe fn __libc_calloc(count: usize, size: usize) -> *mut c_void;
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    drop(LOCK.lock());
    __libc_calloc(count, size)
}

#[synctest::test]
fn a_new_thread_waits_for_the_allocator() {
    thread::spawn(|| (LOCK.lock(), thread::sleep(HOUR)).1);
    synctest::wait();
    takes(HOUR, || thread::spawn(|| ())).join().unwrap();
}
