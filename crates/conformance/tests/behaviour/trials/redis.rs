//! `outside_patience` against a real Redis. It needs `redis-server` on the `PATH`.

use crate::prelude::*;
use std::process::{Command, Stdio};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

#[test]
#[ignore = "trial"]
fn a_pooled_connection_holds_the_clock_only_while_it_is_in_use() {
    let (address, folder) = (listener().local_addr().unwrap(), tempfile::tempdir().unwrap());
    let mut server = Command::new("redis-server")
        .args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""])
        .current_dir(&folder)
        .stdout(Stdio::piped())
        .spawn()
        .expect("redis-server is on the PATH");
    let log = std::io::BufReader::new(server.stdout.as_mut().unwrap());
    let ready = std::io::BufRead::lines(log).any(|line| line.unwrap().contains("Ready to accept"));
    assert!(ready, "redis-server did not start");

    let mut client = fixture::command("trials::redis::client");
    let run = Run::of(client.env("REDIS", address.to_string()));
    server.kill().and_then(|()| server.wait()).unwrap();
    run.passed();
}

/// A connection as a pool keeps it: a task is always waiting for the server's next line.
struct Pooled {
    requests: tokio::net::tcp::OwnedWriteHalf,
    replies: UnboundedReceiver<String>,
}

impl Pooled {
    async fn connect() -> Self {
        let stream = tokio::net::TcpStream::connect(std::env::var("REDIS").unwrap()).await;
        let ((input, requests), (sender, replies)) =
            (stream.unwrap().into_split(), unbounded_channel());
        tokio::spawn(async move {
            let mut lines = BufReader::new(input).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                sender.send(line).unwrap();
            }
        });
        Self { requests, replies }
    }

    async fn ask(&mut self, command: &str) -> String {
        self.requests.write_all(format!("{command}\r\n").as_bytes()).await.unwrap();
        tokio::time::timeout(secs(5), self.replies.recv()).await.unwrap().unwrap()
    }
}

#[synctest::test(outside_patience = "500ms")]
#[tokio::test]
#[ignore = "fixture"]
async fn client() {
    let mut redis = Pooled::connect().await;
    for hour in 0..5 {
        for request in 1..=200 {
            assert_eq!(redis.ask("INCR count").await, format!(":{}", hour * 200 + request));
        }
        assert_eq!(redis.ask("BLPOP empty 0.05").await, "*-1");
        for _ in 0..60 {
            tokio::time::sleep(secs(60)).await;
        }
    }
    assert_about(HOUR * 5, secs(60));
}
