//! A reply falls on the same instant as the caller's timeout. The server books a seat for a
//! caller who has just been told that the booking failed.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(3);

fn book_buggy(booked: &AtomicU32, reply: SyncSender<u32>) {
    let seat = booked.fetch_add(1, SeqCst);
    let _ = reply.send(seat);
}

fn book_fixed(booked: &AtomicU32, reply: SyncSender<u32>) {
    let seat = booked.fetch_add(1, SeqCst);
    if reply.send(seat).is_err() {
        booked.fetch_sub(1, SeqCst);
    }
}

fn call_a_slow_server(book: fn(&AtomicU32, SyncSender<u32>)) {
    let booked = AtomicU32::new(0);
    let ticket = thread::scope(|scope| {
        // With no buffer, a send succeeds only if the caller receives it.
        let (reply, answer) = mpsc::sync_channel(0);
        scope.spawn(|| {
            thread::sleep(TIMEOUT);
            book(&booked, reply);
        });
        synctest::wait();
        answer.recv_timeout(TIMEOUT)
    });
    assert_eq!(booked.load(SeqCst), u32::from(ticket.is_ok()), "a seat that nobody holds");
}

#[synctest::test]
fn buggy() {
    call_a_slow_server(book_buggy);
}

#[synctest::test]
fn fixed() {
    call_a_slow_server(book_fixed);
}
