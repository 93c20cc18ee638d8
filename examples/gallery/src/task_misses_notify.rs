//! A task checks for shutdown and only then starts to listen. On another worker, the shutdown comes in
//! between.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use tokio::runtime::Builder;
use tokio::sync::Notify;

#[derive(Default)]
struct Shutdown {
    has_begun: AtomicBool,
    notify: Notify,
}

async fn wait_buggy(shutdown: Arc<Shutdown>) {
    if !shutdown.has_begun.load(SeqCst) {
        shutdown.notify.notified().await;
    }
}

async fn wait_fixed(shutdown: Arc<Shutdown>) {
    let notified = shutdown.notify.notified();
    if !shutdown.has_begun.load(SeqCst) {
        notified.await;
    }
}

fn shut_down<F: Future<Output = ()> + Send + 'static>(wait: fn(Arc<Shutdown>) -> F) {
    let runtime = Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let shutdown = Arc::new(Shutdown::default());
    let waiter = runtime.spawn(wait(shutdown.clone()));
    runtime.spawn(async move {
        shutdown.has_begun.store(true, SeqCst);
        shutdown.notify.notify_waiters();
    });
    runtime.block_on(waiter).unwrap();
}

#[synctest::test]
fn buggy() {
    shut_down(wait_buggy);
}

#[synctest::test]
fn fixed() {
    shut_down(wait_fixed);
}
