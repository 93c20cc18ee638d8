//! Requests and replies on a stream of any network that speaks tokio's traits.

use crate::Job;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The server's address on its own host.
pub const ANY: &str = "0.0.0.0:7000";
/// The size of a request, and of a reply.
pub const MESSAGE: usize = 64;

/// The latency of each link.
pub fn latency(job: &Job) -> Duration {
    Duration::from_millis(if job.name == "far-requests" { 25 } else { 1 })
}

/// Sends back each message, until the stream ends.
pub async fn answer(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let mut message = [0; MESSAGE];
    while stream.read_exact(&mut message).await.is_ok() {
        stream.write_all(&message).await.unwrap();
        stream.flush().await.unwrap();
    }
}

/// An operation is a request and its reply. `sleep` is that of the stream's runtime.
pub async fn ask<Sleep: Future>(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    job: &Job,
    sleep: impl Fn(Duration) -> Sleep,
) {
    let pause =
        (job.name == "rare-requests").then(|| Duration::from_millis(100) - 2 * latency(job));
    let mut message = [1; MESSAGE];
    for _ in 0..job.ops {
        stream.write_all(&message).await.unwrap();
        stream.flush().await.unwrap();
        stream.read_exact(&mut message).await.unwrap();
        if let Some(pause) = pause {
            sleep(pause).await;
        }
    }
}
