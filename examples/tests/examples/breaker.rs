use std::thread::sleep;
use std::time::Duration;
use synctest_examples::breaker::{Breaker, State};

const WINDOW: Duration = Duration::from_secs(30);

fn fail() -> Result<(), &'static str> {
    Err("unavailable")
}

fn tripped() -> Breaker {
    let mut breaker = Breaker::new(3, WINDOW);
    for _ in 0..3 {
        assert_eq!(breaker.call(fail), Some(fail()));
    }
    breaker
}

#[synctest::test]
fn it_is_half_open_after_exactly_thirty_seconds() {
    let mut breaker = tripped();
    sleep(Duration::from_millis(29_500));
    assert_eq!(breaker.state(), State::Open);
    assert_eq!(breaker.call(fail), None);
    sleep(Duration::from_millis(500));
    assert_eq!(breaker.state(), State::HalfOpen);
}

#[synctest::test]
fn a_failed_probe_starts_a_new_window_and_a_good_one_closes_it() {
    let mut breaker = tripped();
    sleep(WINDOW);
    assert_eq!(breaker.call(fail), Some(fail()));
    sleep(WINDOW - Duration::from_nanos(1));
    assert_eq!(breaker.state(), State::Open);
    sleep(Duration::from_nanos(1));
    assert_eq!(breaker.call(|| Ok::<_, ()>(1)), Some(Ok(1)));
    assert_eq!(breaker.state(), State::Closed);
}
