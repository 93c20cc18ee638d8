use std::time::Duration;
use synctest_examples::retry::Backoff;

const BACKOFF: Backoff =
    Backoff { base: Duration::from_secs(1), cap: Duration::from_secs(30), attempts: 5 };

#[synctest::test]
fn the_pause_doubles() {
    let mut attempts = Vec::new();
    let result: Result<(), _> = BACKOFF.retry(|| {
        attempts.push(synctest::elapsed());
        Err("unavailable")
    });
    assert_eq!(result, Err("unavailable"));
    assert_eq!(attempts, [0, 1, 3, 7, 15].map(Duration::from_secs));
    assert_eq!(synctest::elapsed(), Duration::from_secs(15), "no pause after the last attempt");
}

#[synctest::test]
fn it_stops_at_the_first_success() {
    let mut replies = [Err("unavailable"), Err("unavailable"), Ok(42)].into_iter();
    assert_eq!(BACKOFF.retry(|| replies.next().unwrap()), Ok(42));
    assert_eq!(synctest::elapsed(), Duration::from_secs(3));
}

fn pauses_with_jitter(seed: u64) -> Vec<Duration> {
    let mut attempts = Vec::new();
    let result: Result<(), _> = Backoff { attempts: 9, ..BACKOFF }.retry_with_jitter(seed, || {
        attempts.push(synctest::elapsed());
        Err("unavailable")
    });
    assert!(result.is_err());
    attempts.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[synctest::test]
fn jitter_stays_under_the_cap() {
    let ceilings = [1, 2, 4, 8, 16, 30, 30, 30].map(Duration::from_secs);
    for seed in 0..100 {
        let pauses = pauses_with_jitter(seed);
        assert_eq!(pauses.len(), ceilings.len());
        for (pause, ceiling) in pauses.into_iter().zip(ceilings) {
            assert!((ceiling / 2..=ceiling).contains(&pause), "{pause:?} with seed {seed}");
        }
    }
}

#[synctest::test]
fn a_seed_fixes_the_jitter() {
    assert_eq!(pauses_with_jitter(7), pauses_with_jitter(7));
    assert_ne!(pauses_with_jitter(7), pauses_with_jitter(8));
}
