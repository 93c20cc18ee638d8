//! The reports of real failures, as a user sees them.
mod support;

use insta::assert_snapshot;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Barrier, Condvar, Mutex, OnceLock, RwLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use support::{HOUR, fixture, see};

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    thread::Builder::new().name(name.into()).spawn(body).unwrap()
}

/// A fixture's report up to the heading `end`, with each line of this file in place of its number.
fn report(name: &str, end: &str) -> String {
    excerpt(&see(&mut fixture(name)).failed().text(), end)
}

fn excerpt(text: &str, end: &str) -> String {
    let start = text.find("synctest: ").unwrap_or_else(|| panic!("{text}"));
    let (report, _) = text[start..].split_once(end).unwrap_or_else(|| panic!("{text}"));
    let quote = |line: &str| {
        let (before, after) = line.split_once("tests/reports.rs:")?;
        let (number, function) = after.split_once(',')?;
        let source = include_str!("reports.rs").lines().nth(number.parse::<usize>().ok()? - 1)?;
        Some(format!("{before}`{}`,{function}", source.trim()))
    };
    let lines = report.trim_end().lines().map(|line| quote(line).unwrap_or_else(|| line.into()));
    lines.collect::<Vec<_>>().join("\n")
}

#[synctest::test]
#[ignore = "fixture"]
fn opposite_lock_orders() {
    static STOCK: Mutex<()> = Mutex::new(());
    static ORDERS: Mutex<()> = Mutex::new(());
    fn update(first: &Mutex<()>, second: &Mutex<()>) {
        let _first = first.lock();
        thread::sleep(Duration::from_secs(2));
        let _second = second.lock();
    }
    spawn("restock", || update(&STOCK, &ORDERS));
    spawn("checkout", || update(&ORDERS, &STOCK)).join().unwrap();
}

#[test]
fn a_deadlock() {
    assert_snapshot!(report("opposite_lock_orders", "To repeat this run:"));
}

#[synctest::test]
#[ignore = "fixture"]
fn every_wait_of_std() {
    static ONCE: OnceLock<()> = OnceLock::new();
    static TABLE: RwLock<()> = RwLock::new(());
    let _writer = TABLE.write();
    let ((_sender, empty), (full, _receiver)) = (mpsc::channel::<()>(), mpsc::sync_channel(0));
    spawn("rwlock", || drop(TABLE.read()));
    spawn("condvar", || drop(Condvar::new().wait(Mutex::new(()).lock().unwrap())));
    spawn("recv", move || empty.recv().unwrap());
    spawn("send", move || full.send(()).unwrap());
    spawn("barrier", || _ = Barrier::new(2).wait());
    spawn("initialiser", || *ONCE.get_or_init(thread::park));
    spawn("once", || *ONCE.get_or_init(|| ()));
    thread::scope(|scope| _ = scope.spawn(support::wait_for_nobody));
}

#[test]
fn each_wait_has_its_name_and_line() {
    let report = report("every_wait_of_std", "\n  thread #");
    assert_snapshot!(report);
}

#[synctest::test]
#[ignore = "fixture"]
fn pending_future() {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).thread_name("worker").enable_all().build().unwrap();
    runtime.block_on(std::future::pending::<()>());
}

#[test]
fn a_runtimes_workers_are_idle_and_its_caller_waits_for_a_future() {
    let report = report("pending_future", "To repeat this run:");
    assert!(report.contains("waits for a future to be woken"), "{report}");
    assert!(report.contains("at `runtime.block_on("), "{report}");
    assert_eq!(report.matches("waits for work (since 0s)\n      in tokio-").count(), 2, "{report}");
    assert!(report.contains("Hint: Every task is pending"), "{report}");
}

#[synctest::test(time_limit = "1h")]
#[ignore = "fixture"]
fn hang_behind_a_heartbeat() {
    spawn("heartbeat", || {
        loop {
            thread::sleep(Duration::from_secs(7));
        }
    });
    thread::park();
}

#[test]
fn a_limit() {
    assert_snapshot!(report("hang_behind_a_heartbeat", "Last events"));
}

#[synctest::test(deny_leaks)]
#[ignore = "fixture"]
fn leaked_pool() {
    for index in 0..1000 {
        spawn(&format!("pool-{index}"), || thread::sleep(HOUR));
    }
}

#[test]
fn a_leak_of_many_threads() {
    assert_snapshot!(report("leaked_pool", "Last events"));
}

#[synctest::test]
#[ignore = "fixture"]
fn endless_spin() {
    static READY: AtomicBool = AtomicBool::new(false);
    #[allow(clippy::missing_spin_loop, reason = "one line, so that the report can name no other")]
    while !READY.load(SeqCst) {}
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_spin_has_its_line_past_the_signal_frame() {
    assert_snapshot!(report("endless_spin", "Last events"));
}

#[test]
fn rust_backtrace_adds_the_users_lines_and_full_adds_the_rest() {
    let with = |value| see(fixture("opposite_lock_orders").env("RUST_BACKTRACE", value)).failed();
    let (caller, in_std) = ("opposite_lock_orders\n  \"checkout", "library/std/src");
    with("0").lacks(caller).lacks(in_std);
    with("full").has(in_std);
    with("short").has(caller).lacks(in_std);
    let short = excerpt(&with("short").text(), "Last events");
    assert_eq!(short, excerpt(&with("1").text(), "Last events"));
    assert_snapshot!(short);
}
