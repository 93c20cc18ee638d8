//! Requests and replies over loopback under a 1 ms timeout. `CONFORMANCE_ROUNDS` sets how many.

use crate::prelude::*;
use fastrand::Rng;
use socket2::{Domain, SockRef, Socket, Type};
use std::net::{SocketAddr, TcpStream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const TIMEOUT: Duration = ms(1);
const ROUNDS_PER_CONNECTION: u64 = 1000;
const LARGEST: usize = 100_000;

/// Connections with assorted buffer sizes, each with the sizes of its requests.
fn plan() -> impl Iterator<Item = (TcpStream, TcpStream, Vec<usize>)> {
    let rounds = fixture::count("CONFORMANCE_ROUNDS", 1_000_000);
    (0..rounds).step_by(ROUNDS_PER_CONNECTION as usize).map(move |done| {
        let mut random = Rng::with_seed(done);
        // With the least buffer that it allows, the kernel can send one segment in 200 real ms.
        let (buffer, largest) = match done / ROUNDS_PER_CONNECTION % 50 {
            6 => (1, 600),
            _ => (random.choice([4096, 8192, 16_384, 200_000]).unwrap(), LARGEST),
        };
        let (near, far) = connection_with(buffer);
        let size = |_| match random.u8(..100) {
            0 => random.usize(1..=largest),
            1..20 => random.usize(1..largest / 12),
            _ => random.usize(1..200),
        };
        (near, far, (done..rounds.min(done + ROUNDS_PER_CONNECTION)).map(size).collect())
    })
}

fn connection_with(buffer: usize) -> (TcpStream, TcpStream) {
    let (listener, near) = (listener(), Socket::new(Domain::IPV4, Type::STREAM, None).unwrap());
    for socket in [SockRef::from(&listener), SockRef::from(&near)] {
        socket.set_recv_buffer_size(buffer).unwrap();
        socket.set_send_buffer_size(buffer).unwrap();
    }
    let address: SocketAddr = listener.local_addr().unwrap();
    near.connect(&address.into()).unwrap();
    (near.into(), listener.accept().unwrap().0)
}

fn payload() -> Vec<u8> {
    let mut bytes = vec![0; LARGEST];
    Rng::with_seed(0).fill(&mut bytes);
    bytes
}

#[synctest::test]
#[ignore = "trial"]
fn on_threads() {
    let (payload, mut reply) = (payload(), vec![0; LARGEST]);
    for (mut near, mut far, sizes) in plan() {
        near.set_read_timeout(Some(TIMEOUT)).unwrap();
        near.set_write_timeout(Some(TIMEOUT)).unwrap();
        let server = thread::spawn(move || {
            let (mut header, mut body) = ([0; 8], vec![0; LARGEST]);
            while far.read_exact(&mut header).is_ok() {
                let body = &mut body[..usize::from_be_bytes(header)];
                far.read_exact(body).and_then(|()| far.write_all(body)).unwrap();
            }
        });
        for size in sizes {
            near.write_all(&size.to_be_bytes()).unwrap();
            near.write_all(&payload[..size]).unwrap();
            near.read_exact(&mut reply[..size]).unwrap();
            assert!(reply[..size] == payload[..size]);
        }
        drop(near);
        server.join().unwrap();
        // This renews the allowance of hand-offs, past which a busy loop moves the clock.
        sleep(secs(1));
        assert_eq!(elapsed().subsec_nanos(), 0);
    }
}

#[synctest::test]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "trial"]
async fn on_tokio() {
    let (payload, mut reply) = (payload(), vec![0; LARGEST]);
    for (near, far, sizes) in plan() {
        let [mut near, mut far] = [near, far].map(|stream| {
            stream.set_nonblocking(true).unwrap();
            tokio::net::TcpStream::from_std(stream).unwrap()
        });
        tokio::spawn(async move {
            let mut body = vec![0; LARGEST];
            while let Ok(size) = far.read_u64().await {
                far.read_exact(&mut body[..size as usize]).await.unwrap();
                far.write_all(&body[..size as usize]).await.unwrap();
            }
        });
        for size in sizes {
            let round = async {
                near.write_u64(size as u64).await?;
                near.write_all(&payload[..size]).await?;
                near.read_exact(&mut reply[..size]).await
            };
            tokio::time::timeout(TIMEOUT, round).await.unwrap().unwrap();
            assert!(reply[..size] == payload[..size]);
        }
        tokio::time::sleep(secs(1)).await;
        assert_eq!(elapsed().subsec_nanos(), 0);
    }
}
