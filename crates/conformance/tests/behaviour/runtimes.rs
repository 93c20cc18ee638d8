//! tokio, smol and futures with no runtime.

use crate::prelude::*;
use smol::io::{AsyncReadExt, AsyncWriteExt};
use std::future::pending;
use tokio::time::timeout;

async fn timers_and_tasks() {
    let sleeper = |length| async move { (tokio::time::sleep(secs(length)).await, elapsed()).1 };
    let tasks: Vec<_> = (1..=300).map(|length| tokio::spawn(sleeper(length))).collect();
    for (task, length) in tasks.into_iter().zip(1..) {
        assert_eq!(task.await.unwrap(), secs(length));
    }
    assert!(timeout(HOUR * 24 * 30, pending::<()>()).await.is_err());
    assert_eq!(elapsed(), secs(300) + HOUR * 24 * 30);
}

async fn blocking_pool() {
    let jobs = [1, 2, 3].map(|length| tokio::task::spawn_blocking(move || sleep(secs(length))));
    for job in jobs {
        timeout(secs(4), job).await.unwrap().unwrap();
    }
    timeout(ms(1), tokio::fs::metadata(".")).await.unwrap().unwrap();
    assert_eq!(elapsed(), secs(3));
    // The pool's idle threads retire meanwhile.
    tokio::time::sleep(HOUR).await;
    assert_eq!(tokio::task::spawn_blocking(elapsed).await.unwrap(), HOUR + secs(3));
}

async fn idling() {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        while sender.send(elapsed()).is_ok() {
            tokio::time::sleep(secs(2)).await;
        }
    });
    tokio::time::sleep(secs(4)).await;
    tokio::join!(synctest::idle(), synctest::idle());
    let beats: Vec<_> = std::iter::from_fn(|| receiver.try_recv().ok()).collect();
    assert_eq!((beats, elapsed()), ([0, 2, 4].map(secs).to_vec(), secs(4)));
}

async fn a_signal_wakes_a_task() {
    use tokio::signal::unix::{SignalKind, signal};
    let mut hangups = signal(SignalKind::hangup()).unwrap();
    // SAFETY: `kill` touches no memory, and the signal has a handler.
    after(HOUR, || unsafe { libc::kill(libc::getpid(), libc::SIGHUP) });
    timeout(HOUR + ms(1), hangups.recv()).await.unwrap();
    assert_eq!(elapsed(), HOUR);
}

async fn datagrams_and_unix_streams() {
    let (near, far) = tokio::net::UnixStream::pair().unwrap();
    let socket = tokio::net::UdpSocket::bind(ANY_PORT).await.unwrap();
    let address = socket.local_addr().unwrap();
    after(secs(5), move || std::net::UdpSocket::bind(ANY_PORT)?.send_to(b"x", address));
    assert!(timeout(secs(2), near.readable()).await.is_err());
    socket.send_to(b"own", address).await.unwrap();
    assert_eq!(timeout(ms(1), socket.recv(&mut [0; 9])).await.unwrap().unwrap(), 3);
    assert_eq!(timeout(HOUR, socket.recv(&mut [0; 9])).await.unwrap().unwrap(), 1);
    drop(far);
    timeout(ms(1), near.readable()).await.unwrap().unwrap();
    assert_eq!(elapsed(), secs(5));
}

macro_rules! on_both_flavours {
    ($($body:ident),*) => {$(
        mod $body {
            #[synctest::test]
            #[tokio::test]
            async fn on_one_thread() {
                super::$body().await;
            }

            #[synctest::test]
            #[tokio::test(flavor = "multi_thread", worker_threads = 3)]
            async fn on_many_threads() {
                super::$body().await;
            }
        }
    )*};
}

on_both_flavours!(
    timers_and_tasks,
    blocking_pool,
    idling,
    a_signal_wakes_a_task,
    datagrams_and_unix_streams
);

#[synctest::test]
fn two_runtimes_share_one_clock() {
    let ends = side_by_side(|index| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(async { tokio::time::sleep(secs(index + 1)).await });
        elapsed()
    });
    assert_eq!(ends, [secs(1), secs(2)]);
}

#[synctest::test]
async fn a_global_timer_thread_needs_no_runtime() {
    for hours in 1..=3 {
        futures_timer::Delay::new(HOUR).await;
        assert_eq!(elapsed(), HOUR * hours);
    }
}

#[synctest::test]
fn smol_runs_tasks_timers_and_blocking_work() {
    let timer = smol::spawn(async { (smol::Timer::after(HOUR).await, elapsed()).1 });
    let job = smol::unblock(|| (sleep(secs(90)), elapsed()).1);
    assert_eq!(smol::block_on(smol::future::zip(timer, job)), (HOUR, secs(90)));
}

#[synctest::test]
fn smol_exchanges_messages_in_no_time() {
    smol::block_on(async {
        let listener = smol::net::TcpListener::bind(ANY_PORT).await.unwrap();
        let mut near = smol::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (far, _) = listener.accept().await.unwrap();
        let _echo = smol::spawn(smol::io::copy(far.clone(), far));
        let _watchdog = smol::spawn(smol::Timer::after(ms(1)));
        for _ in 0..200 {
            near.write_all(b"one").await.unwrap();
            near.write_all(b"two").await.unwrap();
            near.read_exact(&mut [0; 6]).await.unwrap();
        }
    });
    assert_eq!(elapsed(), NO_TIME);
}

#[synctest::test]
fn smol_waits_for_a_child() {
    let _watchdog = after(HOUR, || ());
    let output = smol::block_on(smol::process::Command::new("echo").arg("text").output());
    assert_eq!(output.unwrap().stdout, b"text\n");
    assert!(elapsed() < HOUR);
    assert_jumps();
}
