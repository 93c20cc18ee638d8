//! Runs blocking work from async code, with a deadline.

use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Runs `job` on tokio's blocking pool. `None` if it panics or takes over five seconds.
pub async fn run<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    tokio::time::timeout(TIMEOUT, tokio::task::spawn_blocking(job)).await.ok()?.ok()
}
