//! Two of the components together. `docs/timeline.svg` is this test's timeline.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;
use synctest_examples::retry::Backoff;
use synctest_examples::ticker::Ticker;

const HOUR: Duration = Duration::from_secs(3600);
const BACKOFF: Backoff = Backoff { base: Duration::from_millis(5), cap: HOUR, attempts: 5 };

#[synctest::test]
fn an_hourly_backup_survives_two_failures() {
    let ((request, requests), (report, reports)) = (mpsc::channel(), mpsc::channel());
    let ticker = Ticker::start(HOUR, move || request.send(()).unwrap()).unwrap();
    let upload = move || {
        let mut storage = [Err("busy"), Err("busy"), Ok("stored")].into_iter();
        for () in requests {
            report.send(BACKOFF.retry(|| storage.next().unwrap())).unwrap();
        }
    };
    let uploader = thread::Builder::new().name("uploader".into()).spawn(upload).unwrap();

    assert_eq!(reports.recv(), Ok(Ok("stored")));
    assert_eq!(synctest::elapsed(), HOUR + Duration::from_millis(5 + 10));
    ticker.cancel().unwrap();
    uploader.join().unwrap();
}
