//! The orders that seeds can reach.

use crate::prelude::*;
use std::os::unix::net::UnixStream;

/// Asserts that some seeds run a reader before its writer goes on, and that each seed repeats.
#[track_caller]
fn a_reader_may_overtake<W: Write, R: Read + Send>(ends: impl Fn() -> (W, R)) {
    let overtakes = |seed| {
        synctest::Bubble::new().seed(seed).run(|| {
            let ((mut writer, mut reader), is_announced) = (ends(), &AtomicBool::new(false));
            thread::scope(|scope| {
                let read = scope.spawn(move || {
                    reader.read_exact(&mut [0; 8]).unwrap();
                    !is_announced.load(SeqCst)
                });
                synctest::wait();
                writer.write_all(&1_u64.to_ne_bytes()).unwrap();
                is_announced.store(true, SeqCst);
                read.join().unwrap()
            })
        })
    };
    let found: Vec<_> = (0..20).map(overtakes).collect();
    assert!(!found[0] && found.contains(&true), "{found:?}");
    assert_eq!((0..20).map(overtakes).collect::<Vec<_>>(), found);
}

#[test]
fn over_tcp() {
    a_reader_may_overtake(connection);
}

#[test]
fn over_a_unix_socket() {
    a_reader_may_overtake(|| UnixStream::pair().unwrap());
}

#[test]
fn over_a_pipe() {
    a_reader_may_overtake(|| std::io::pipe().map(|(reader, writer)| (writer, reader)).unwrap());
}

#[test]
fn over_an_eventfd() {
    a_reader_may_overtake(|| {
        let counter = rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC).unwrap();
        let counter = std::fs::File::from(counter);
        (counter.try_clone().unwrap(), counter)
    });
}
