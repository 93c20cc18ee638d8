//! `synctest::net`, and the `latency` option.

mod crashes;
mod datagrams;
mod edges;
mod links;
mod misuse;
mod processes;
mod replay;
mod runtimes;

use crate::prelude::*;
use std::net::{TcpListener, TcpStream};
use synctest::net::Host;

/// A host "app" with a connection to a host "db". The first end is the app's.
fn connected_hosts() -> ([Host; 2], TcpStream, TcpStream) {
    let hosts @ [app, db] = ["app", "db"].map(Host::new);
    let listener = db.enter(|| TcpListener::bind("0.0.0.0:80")).unwrap();
    let near = app.enter(|| TcpStream::connect("db:80")).unwrap();
    (hosts, near, listener.accept().unwrap().0)
}

/// Sends a byte from one end, and reads it at the other.
fn pass_byte(mut from: &TcpStream, mut to: &TcpStream) {
    from.write_all(b"x").and_then(|()| to.read_exact(&mut [0])).unwrap();
}

fn read_error(mut stream: &TcpStream) -> ErrorKind {
    stream.read(&mut [0]).unwrap_err().kind()
}

fn drain(mut stream: impl Read) -> u64 {
    std::io::copy(&mut stream, &mut std::io::sink()).unwrap()
}
