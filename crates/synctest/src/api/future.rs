//! Futures, with or without a runtime.

use super::{is_active, outside, run};
use crate::engine::{self, Place};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

/// Drives one future to its end on the calling thread, with no runtime.
///
/// Unless the test has already started a bubble, this starts one as [`run`] does. A future that
/// needs a runtime, such as tokio's `sleep`, needs that runtime's own `block_on` instead.
///
/// # Examples
///
/// ```
/// use std::{thread, time::Duration};
///
/// let arrived = synctest::block_on(async {
///     let (sender, receiver) = tokio::sync::oneshot::channel();
///     thread::spawn(move || {
///         thread::sleep(Duration::from_secs(90));
///         sender.send(synctest::elapsed())
///     });
///     receiver.await
/// });
/// assert_eq!(arrived, Ok(Duration::from_secs(90)));
/// ```
#[track_caller]
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    if engine::place() == Place::Bubble { drive(future) } else { run(|| drive(future)) }
}

fn drive<F: IntoFuture>(future: F) -> F::Output {
    let mut future = pin!(future.into_future());
    let parked = Arc::new(Parked { thread: thread::current(), woken: AtomicBool::new(false) });
    let waker = Waker::from(Arc::clone(&parked));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        if parked.woken.load(Ordering::Relaxed) {
            // A future that keeps waking itself is a busy loop, and must be seen as one.
            thread::yield_now();
        }
        while !parked.woken.swap(false, Ordering::Acquire) {
            thread::park();
        }
    }
}

/// The thread in [`block_on`]. The flag keeps a wake whose token the future's own `park` took.
struct Parked {
    thread: Thread,
    woken: AtomicBool,
}

impl Wake for Parked {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        self.thread.unpark();
    }
}

/// Completes once every thread of the bubble is blocked, so that no other task can run.
///
/// It is [`wait`](crate::wait) for async code, on any runtime. It never moves the clock, any
/// number of tasks may wait at once, and it is safe to cancel.
///
/// # Panics
///
/// When polled outside a bubble.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// #[synctest::test]
/// # fn registered() {}
/// # synctest::run(|| tokio::runtime::Runtime::new().unwrap().block_on(the_timer_is_pending()));
/// # #[cfg(any())]
/// #[tokio::test]
/// # async fn registered() {}
/// async fn the_timer_is_pending() {
///     let timer = tokio::spawn(tokio::time::sleep(Duration::from_secs(1)));
///     synctest::idle().await;
///     assert!(!timer.is_finished());
/// }
/// ```
pub async fn idle() {
    if !is_active() {
        outside("idle()");
    }
    // Holds the task's waker until the bubble is idle.
    let slot = Arc::new(Mutex::new(Some(Waker::noop().clone())));
    let unless_cancelled = Arc::downgrade(&slot);
    // A runtime may count on a waker that is called from one of its own threads not having to
    // unpark that thread, so the call comes from a thread that belongs to none.
    let waiter = thread::Builder::new().name("synctest::idle".to_owned()).spawn(move || {
        engine::wait();
        let slot = unless_cancelled.upgrade();
        let waker =
            slot.and_then(|slot| slot.lock().unwrap_or_else(PoisonError::into_inner).take());
        waker.map(Waker::wake)
    });
    waiter.expect("synctest::idle() could not start a thread");
    poll_fn(|context| match &mut *slot.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(waker) => {
            waker.clone_from(context.waker());
            Poll::Pending
        }
        None => Poll::Ready(()),
    })
    .await;
}
