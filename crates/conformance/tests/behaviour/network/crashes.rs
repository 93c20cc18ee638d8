//! What a crash stops, and what a restart finds.

use super::*;
use synctest::net;

#[test]
fn the_threads_of_a_crashed_host_are_no_leftovers_whatever_they_were_doing() {
    for seed in 0..4 {
        synctest::Bubble::new().seed(seed).run(|| {
            let (host, acts) = (Host::new("a"), Arc::new(AtomicU64::new(0)));
            let waits: [fn(); 6] = [
                || sleep(secs(1)),
                thread::park,
                || _ = TcpListener::bind("a:80").unwrap().accept(),
                || _ = thread::spawn(|| sleep(secs(2))).join(),
                || tokio::runtime::Runtime::new().unwrap().block_on(std::future::pending()),
                || (0..u64::MAX).for_each(|_| thread::yield_now()),
            ];
            for wait in waits {
                let acts = acts.clone();
                host.spawn(move || {
                    wait();
                    acts.fetch_add(1, SeqCst);
                });
            }
            (0..100).for_each(|_| thread::yield_now());
            let unstarted = host.spawn(thread::park);
            host.crash();
            unstarted.thread().unpark();
            assert_jumps();
            assert_eq!(acts.load(SeqCst), 0);
        });
    }
}

#[synctest::test(schedules = 100)]
fn a_crash_stops_no_thread_while_it_has_a_lock_for_a_moment() {
    let (host, log) = (Host::new("a"), Arc::new(Mutex::new(AtomicU64::new(0))));
    for log in [log.clone(), log.clone()] {
        host.spawn(move || {
            loop {
                sleep(secs(1));
                log.lock().unwrap().fetch_add(1, SeqCst);
            }
        });
    }
    sleep(secs(2));
    host.crash();
    assert!((2..=4).contains(&log.lock().unwrap().load(SeqCst)));
}

#[synctest::test]
fn a_thread_that_only_visits_a_host_survives_its_crash() {
    let host = Host::new("a");
    after(secs(1), move || host.crash());
    host.enter(|| sleep(secs(2)));
    assert_eq!(elapsed(), secs(2));
}

#[synctest::test]
fn what_has_left_a_host_arrives_after_its_crash_and_then_there_is_silence() {
    let ([app, db], mut near, mut far) = connected_hosts();
    net::link(&app, &db).latency(ms(10));
    far.write_all(b"x").unwrap();
    db.crash();
    drop(far);
    takes(ms(10), || near.read_exact(&mut [0])).unwrap();
    near.set_read_timeout(Some(HOUR)).unwrap();
    assert_eq!(takes(HOUR, || read_error(&near)), ErrorKind::WouldBlock);
    db.enter(|| ());
    assert_eq!(takes(ms(10), || read_error(&near)), ErrorKind::ConnectionReset);
}

#[synctest::test]
fn a_connect_is_tried_again_until_the_host_is_back() {
    let host = Host::new("a");
    host.spawn(|| TcpListener::bind("a:80").unwrap().accept().map(drop));
    synctest::wait();
    host.crash();
    after(secs(5), move || host.spawn(|| TcpListener::bind("a:80").unwrap().accept().map(drop)));
    takes(secs(1 + 2 + 4), || TcpStream::connect("a:80")).unwrap();
}

#[synctest::test]
fn a_crash_releases_the_file_locks_of_its_host() {
    let (host, file) = (Host::new("a"), tempfile::NamedTempFile::new().unwrap());
    let held = file.reopen().unwrap();
    host.spawn(move || held.lock().map(|()| thread::park()));
    synctest::wait();
    assert!(file.as_file().try_lock().is_err());
    host.crash();
    file.as_file().try_lock().unwrap();
}

#[test]
fn a_report_has_the_hosts_and_what_happened_to_them() {
    let failure = synctest::Bubble::new().try_run(|| {
        let ([app, db], mut near, _far) = connected_hosts();
        near.write_all(b"hello").unwrap();
        net::partition([&app], [&db]);
        db.crash();
        app.enter(|| thread::spawn(move || near.read(&mut [0]))).join().map(drop).ok()
    });
    let report = failure.unwrap_err().to_string();
    for line in [
        "thread #1 on \"app\" waits to read",
        "\"db\" (127.64.0.2) has crashed",
        "a partition keeps \"app\" from \"db\"",
        "host \"app\" sends 5 bytes to host \"db\"",
        "host \"db\" crashes",
    ] {
        assert!(report.contains(line), "no {line:?} in:\n{report}");
    }
}
