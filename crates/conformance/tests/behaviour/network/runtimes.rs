//! Stock runtimes on hosts, with many connections at once and faults in the middle of their work.

use super::*;
use synctest::net;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const ANY: &str = "0.0.0.0:80";

fn pattern(length: usize) -> Vec<u8> {
    (0..=250).collect::<Vec<u8>>().repeat(length / 251)
}

fn echo_on_smol(host: Host) {
    host.spawn(|| {
        let executor = smol::Executor::new();
        smol::block_on(executor.run(async {
            let listener = smol::net::TcpListener::bind(ANY).await.unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                executor.spawn(smol::io::copy(stream.clone(), stream)).detach();
            }
        }));
    });
    synctest::wait();
}

fn echo_on_tokio(host: Host) {
    host.spawn(|| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let listener = tokio::net::TcpListener::bind(ANY).await.unwrap();
            while let Ok((mut stream, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let (mut from, mut to) = stream.split();
                    tokio::io::copy(&mut from, &mut to).await
                });
            }
        });
    });
    synctest::wait();
}

/// Sends `length` bytes while it reads them back.
async fn exchange(length: usize) {
    let mut stream = tokio::net::TcpStream::connect("echo:80").await.unwrap();
    let ((mut from, mut to), sent, mut back) = (stream.split(), pattern(length), Vec::new());
    let send = async { to.write_all(&sent).await.and(to.shutdown().await) };
    tokio::try_join!(send, from.read_to_end(&mut back)).unwrap();
    assert!(back == sent);
}

fn many_streams_through_a_partition(serve: fn(Host)) {
    let [app, echo] = ["app", "echo"].map(Host::new);
    net::link(&app, &echo).latency(ms(5)).jitter(ms(5));
    serve(echo);
    after(ms(22), move || net::partition([app], [echo]));
    after(secs(60), net::heal);
    app.enter(|| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let lengths = (0..150).map(|index| index * 100).chain([10 << 20]);
            lengths.map(exchange).collect::<tokio::task::JoinSet<_>>().join_all().await;
        });
    });
    assert_about(secs(60), secs(1));
}

#[synctest::test]
fn many_streams_to_smol() {
    many_streams_through_a_partition(echo_on_smol);
}

#[synctest::test(seed = 2)]
fn many_streams_to_tokio() {
    many_streams_through_a_partition(echo_on_tokio);
}

#[synctest::test(schedules = 10, latency = "0ms..3ms")]
fn a_server_can_crash_and_restart_again_and_again() {
    let echo = Host::new("echo");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut old = None;
    for _ in 0..4 {
        echo_on_tokio(echo);
        runtime.block_on(exchange(1000));
        if let Some(old) = old.replace(TcpStream::connect("echo:80").unwrap()) {
            assert_eq!(read_error(&old), ErrorKind::ConnectionReset);
        }
        echo.crash();
    }
}
