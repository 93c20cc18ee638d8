use std::sync::mpsc;
use std::time::Duration;
use synctest_examples::ticker::Ticker;

const MILLISECOND: Duration = Duration::from_millis(1);

/// The third tick and the test's own sleep end at the same instant. `synctest::sleep` lets
/// everything due then happen first, so this passes whichever wakes first.
#[synctest::test(schedules = 20)]
fn it_ticks_until_cancelled() {
    let (sender, ticks) = mpsc::channel();
    let tick = move || sender.send(synctest::elapsed()).unwrap();
    let ticker = Ticker::start(MILLISECOND, tick).unwrap();

    synctest::sleep(3 * MILLISECOND);
    assert_eq!(ticks.try_iter().collect::<Vec<_>>(), [1, 2, 3].map(Duration::from_millis));

    ticker.cancel().unwrap();
    synctest::sleep(Duration::from_secs(3600));
    assert_eq!(ticks.try_iter().count(), 0);
}
