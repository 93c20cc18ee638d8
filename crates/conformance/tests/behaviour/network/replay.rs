//! One seed gives one event log. `CONFORMANCE_REPLAYS` sets how many runs are compared.

use super::*;
use synctest::net;

/// Two uploads of 8 MB, one between hosts and one through a small buffer, with every count in the log.
fn uploads() -> Vec<(usize, usize, Duration)> {
    let (([app, db], near, far), plain, log) =
        (connected_hosts(), connection(), &Mutex::new(Vec::new()));
    net::link(&app, &db).latency(ms(1)).jitter(ms(1));
    socket2::SockRef::from(&plain.0).set_send_buffer_size(100_000).unwrap();
    thread::scope(|scope| {
        for (id, (mut near, mut far)) in [(near, far), plain].into_iter().enumerate() {
            scope.spawn(move || {
                vec![0; 8 << 20].chunks(777_777).for_each(|part| near.write_all(part).unwrap())
            });
            scope.spawn(move || {
                let mut buffer = vec![0; 50_000];
                while let count @ 1.. = far.read(&mut buffer).unwrap() {
                    let entry = (id, count, elapsed());
                    log.lock().unwrap().push(entry);
                }
            });
        }
    });
    std::mem::take(&mut log.lock().unwrap())
}

#[test]
fn bulk_transfers() {
    let run = |seed| synctest::Bubble::new().seed(seed).run(uploads);
    let logs = [0, 7].map(run);
    assert_eq!(logs[0].iter().map(|(_, count, _)| count).sum::<usize>(), 16 << 20);
    assert!(logs[0] != logs[1]);
    for _ in 1..fixture::count("CONFORMANCE_REPLAYS", 3) {
        assert!([0, 7].map(run) == logs);
    }
}
