//! A server closes a connection and then counts it as closed. The client sees the end of the stream
//! first, and reads the old count.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

fn hang_up_buggy(connection: UnixStream, open: &AtomicU32) {
    drop(connection);
    open.fetch_sub(1, SeqCst);
}

fn hang_up_fixed(connection: UnixStream, open: &AtomicU32) {
    open.fetch_sub(1, SeqCst);
    drop(connection);
}

fn read_to_the_end(hang_up: fn(UnixStream, &AtomicU32)) {
    let ((mut client, server), open) = (UnixStream::pair().unwrap(), AtomicU32::new(1));
    thread::scope(|scope| {
        scope.spawn(|| hang_up(server, &open));
        client.read_to_end(&mut Vec::new()).unwrap();
        assert_eq!(open.load(SeqCst), 0, "a closed connection is counted");
    });
}

#[synctest::test]
fn buggy() {
    read_to_the_end(hang_up_buggy);
}

#[synctest::test]
fn fixed() {
    read_to_the_end(hang_up_fixed);
}
