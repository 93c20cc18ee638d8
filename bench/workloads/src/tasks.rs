//! Workloads on tokio.

use crate::descriptors::connections;
use crate::{period, share};
use tokio::net::TcpStream;
use tokio::sync::mpsc::channel;
use tokio::task::JoinSet;
use tokio::time::sleep;

/// Runs `work` as `#[tokio::test]` would: on one thread, with the I/O and time drivers on.
pub fn on_stock_tokio(work: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work);
}

/// An operation is one sleep by one of `size` tasks.
pub async fn sleepers(size: u64, ops: u64) {
    let sleeper = |index| async move {
        for _ in 0..share(ops, size, index) {
            sleep(period(index)).await;
        }
    };
    (0..size).map(sleeper).collect::<JoinSet<_>>().join_all().await;
}

/// An operation is a message to another task and its reply.
pub async fn pingpong(ops: u64) {
    let ((ping, mut pings), (pong, mut pongs)) = (channel(1), channel(1));
    tokio::spawn(async move {
        while let Some(op) = pings.recv().await {
            pong.send(op).await.unwrap();
        }
    });
    for op in 0..ops {
        ping.send(op).await.unwrap();
        assert_eq!(pongs.recv().await, Some(op));
    }
}

/// An operation starts a task that does nothing, and awaits it.
pub async fn spawn(ops: u64) {
    for _ in 0..ops {
        tokio::spawn(async {}).await.unwrap();
    }
}

/// An operation is one sleep, while `size` tasks wait on connections that stay silent.
pub async fn sleep_among_readers(size: u64, ops: u64) {
    let (clients, servers) = connections(size);
    let mut readers = JoinSet::new();
    for server in servers {
        server.set_nonblocking(true).unwrap();
        readers.spawn(async { TcpStream::from_std(server).unwrap().readable().await.unwrap() });
    }
    sleepers(1, ops).await;
    drop(clients);
    readers.join_all().await;
}
