//! Code in the style of C looks at a flag, takes a pthread mutex, and does not look again.

use std::cell::UnsafeCell;
use std::thread;

struct Library {
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    starts: UnsafeCell<u32>,
}

// SAFETY: `locked` is the only way to the count.
unsafe impl Sync for Library {}

impl Library {
    fn locked<T>(&self, work: impl FnOnce(&mut u32) -> T) -> T {
        // SAFETY: the mutex does not move while it is borrowed, and it guards the count.
        unsafe {
            libc::pthread_mutex_lock(self.mutex.get());
            let result = work(&mut *self.starts.get());
            libc::pthread_mutex_unlock(self.mutex.get());
            result
        }
    }

    fn start_buggy(&self) {
        if self.locked(|starts| *starts == 0) {
            self.locked(|starts| *starts += 1);
        }
    }

    fn start_fixed(&self) {
        self.locked(|starts| *starts += u32::from(*starts == 0));
    }
}

fn start_from_three_threads(start: fn(&Library)) {
    let library = Library { mutex: libc::PTHREAD_MUTEX_INITIALIZER.into(), starts: 0.into() };
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| start(&library));
        }
    });
    assert!(library.starts.into_inner() == 1, "started twice");
}

#[synctest::test]
fn buggy() {
    start_from_three_threads(Library::start_buggy);
}

#[synctest::test]
fn fixed() {
    start_from_three_threads(Library::start_fixed);
}
