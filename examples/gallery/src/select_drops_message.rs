//! A logger selects between its queue and a shutdown signal. When both are ready `select!` picks
//! at random, and the last line is lost.

use std::thread;
use tokio::sync::{mpsc, oneshot};

type Lines = mpsc::UnboundedReceiver<&'static str>;

async fn log_buggy(mut lines: Lines, mut shutdown: oneshot::Receiver<()>) -> Vec<&'static str> {
    let mut written = Vec::new();
    loop {
        tokio::select! {
            Some(line) = lines.recv() => written.push(line),
            _ = &mut shutdown => return written,
        }
    }
}

async fn log_fixed(mut lines: Lines, mut shutdown: oneshot::Receiver<()>) -> Vec<&'static str> {
    let mut written = Vec::new();
    loop {
        tokio::select! {
            Some(line) = lines.recv() => written.push(line),
            _ = &mut shutdown => break,
        }
    }
    lines.close();
    while let Some(line) = lines.recv().await {
        written.push(line);
    }
    written
}

async fn log_and_exit(log: impl AsyncFn(Lines, oneshot::Receiver<()>) -> Vec<&'static str>) {
    let (logger, lines) = mpsc::unbounded_channel();
    let (stop, shutdown) = oneshot::channel();
    thread::spawn(move || {
        logger.send("goodbye").unwrap();
        // Meant to give the logger its turn, which it nearly always does.
        thread::yield_now();
        stop.send(()).unwrap();
    });
    assert_eq!(log(lines, shutdown).await, ["goodbye"], "the last line was lost");
}

#[synctest::test]
#[tokio::test]
async fn buggy() {
    log_and_exit(log_buggy).await;
}

#[synctest::test]
#[tokio::test]
async fn fixed() {
    log_and_exit(log_fixed).await;
}
