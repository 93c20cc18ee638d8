//! Workloads between hosts. Each host has a thread, with stock tokio or std's sockets.

use std::io::{Read, Write};
use std::net::UdpSocket;
use synctest::net::{self, Host};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use workloads::exchange::{self, ANY, MESSAGE};
use workloads::tasks::on_stock_tokio;
use workloads::{Job, share};

const SERVER: &str = "server:7000";

/// Starts `server`, and then runs `client` on another host.
fn two_hosts(job: &Job, server: impl FnOnce() + Send + 'static, client: impl FnOnce()) {
    let hosts = ["server", "client"].map(Host::new);
    net::link(&hosts[0], &hosts[1]).latency(exchange::latency(job));
    let server = hosts[0].spawn(server);
    synctest::wait();
    hosts[1].enter(client);
    server.join().unwrap();
}

/// An operation is a request and its reply.
pub fn requests(job: &Job) {
    let server = async {
        exchange::answer(TcpListener::bind(ANY).await.unwrap().accept().await.unwrap().0).await;
    };
    let client = async {
        exchange::ask(TcpStream::connect(SERVER).await.unwrap(), job, tokio::time::sleep).await
    };
    two_hosts(job, || on_stock_tokio(server), || on_stock_tokio(client));
}

/// An operation is a new connection that carries one message.
pub fn connections(job: &Job) {
    let ops = job.ops;
    let server = move || {
        for stream in std::net::TcpListener::bind(ANY).unwrap().incoming().take(ops as usize) {
            stream.unwrap().write_all(&[1; MESSAGE]).unwrap();
        }
    };
    let fetch =
        |_| std::net::TcpStream::connect(SERVER).unwrap().read_exact(&mut [0; MESSAGE]).unwrap();
    two_hosts(job, server, || (0..ops).for_each(fetch));
}

/// An operation is 64 KiB of one long stream.
pub fn bulk(job: &Job) {
    const PIECE: usize = 64 << 10;
    let ops = job.ops;
    let server = move || {
        let (mut stream, _) = std::net::TcpListener::bind(ANY).unwrap().accept().unwrap();
        (0..ops).for_each(|_| stream.write_all(&[1; PIECE]).unwrap());
    };
    two_hosts(job, server, || {
        let (mut stream, mut piece) =
            (std::net::TcpStream::connect(SERVER).unwrap(), vec![0; PIECE]);
        (0..ops).for_each(|_| stream.read_exact(&mut piece).unwrap());
    });
}

/// An operation is a datagram and its reply.
pub fn datagrams(job: &Job) {
    let ops = job.ops;
    let server = move || {
        let (socket, mut message) = (UdpSocket::bind(ANY).unwrap(), [0; MESSAGE]);
        for _ in 0..ops {
            let (_, from) = socket.recv_from(&mut message).unwrap();
            socket.send_to(&message, from).unwrap();
        }
    };
    two_hosts(job, server, || {
        let (socket, mut message) = (UdpSocket::bind(ANY).unwrap(), [1; MESSAGE]);
        socket.connect(SERVER).unwrap();
        (0..ops).for_each(|_| {
            _ = socket.send(&message).and_then(|_| socket.recv(&mut message)).unwrap()
        });
    });
}

/// An operation is one step of a message round a ring of `size` hosts.
pub fn ring(job: &Job) {
    let Job { size, ops, .. } = *job;
    let hosts: Vec<_> = (0..size).map(|index| Host::new(format!("host-{index}"))).collect();
    let start = |index: u64| {
        let (host, next) = (hosts[index as usize], hosts[((index + 1) % size) as usize]);
        net::link(&host, &next).latency(exchange::latency(job));
        host.spawn(move || {
            on_stock_tokio(async {
                let listener = TcpListener::bind(ANY).await.unwrap();
                tokio::time::sleep(workloads::period(0)).await;
                let mut to = TcpStream::connect((next.address(), 7000)).await.unwrap();
                let (mut from, mut message) = (listener.accept().await.unwrap().0, [1; MESSAGE]);
                for lap in 0..share(ops, size, index) {
                    if (lap, index) != (0, 0) {
                        from.read_exact(&mut message).await.unwrap();
                    }
                    to.write_all(&message).await.unwrap();
                }
                drop(to);
                from.read_to_end(&mut Vec::new()).await.unwrap();
            });
        })
    };
    (0..size).map(start).collect::<Vec<_>>().into_iter().for_each(|thread| thread.join().unwrap());
}

/// As [`ring`], with one thread that uses the sockets of every host. That leaves only the network's own cost.
pub fn ring_of_sockets(job: &Job) {
    let hosts: Vec<_> = (0..job.size).map(|index| Host::new(format!("host-{index}"))).collect();
    let connect = |(host, next): (&Host, &Host)| {
        net::link(host, next).latency(exchange::latency(job));
        let listener = next.enter(|| std::net::TcpListener::bind(ANY)).unwrap();
        let to = host.enter(|| std::net::TcpStream::connect((next.address(), 7000))).unwrap();
        (to, listener.accept().unwrap().0)
    };
    let steps: Vec<_> = hosts.iter().zip(hosts.iter().cycle().skip(1)).map(connect).collect();
    let mut message = [1; MESSAGE];
    for (mut to, mut from) in
        steps.iter().map(|(to, from)| (to, from)).cycle().take(job.ops as usize)
    {
        to.write_all(&message).unwrap();
        from.read_exact(&mut message).unwrap();
    }
}
