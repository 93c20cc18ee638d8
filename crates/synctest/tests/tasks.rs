//! What reports, notices and timelines say of async tasks.
#![cfg(debug_assertions)]
mod support;

use insta::assert_snapshot;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use support::{HOUR, fixture, scratch, see};
use synctest::Bubble;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

/// `text` with each line of this file in place of its number.
fn quoted(text: &str) -> String {
    let quote = |line: &str| {
        let (before, after) = line.split_once("tests/tasks.rs:")?;
        let (number, rest) = after.split_once(',').unwrap_or((after, ""));
        let source = include_str!("tasks.rs").lines().nth(number.parse::<usize>().ok()? - 1)?;
        Some(format!("{before}`{}`{rest}", source.trim()))
    };
    let lines = text.lines().map(|line| quote(line).unwrap_or_else(|| line.into()));
    lines.collect::<Vec<_>>().join("\n")
}

/// The tasks of a report, or nothing if it has none.
fn tasks_in(report: &str) -> String {
    let (_, rest) = report.split_once("\nTasks:\n").unwrap_or_default();
    quoted(rest.split("\n\n").next().unwrap())
}

fn tasks_of(name: &str) -> String {
    tasks_in(&see(&mut fixture(name)).failed().text())
}

fn on_tokio(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
}

async fn transfer(from: Arc<Mutex<()>>, to: Arc<Mutex<()>>) {
    let _from = from.lock().await;
    sleep(SECOND).await;
    let _to = to.lock().await;
}

async fn crossed_transfers() {
    let (a, b) = (Arc::new(Mutex::new(())), Arc::new(Mutex::new(())));
    tokio::spawn(transfer(a.clone(), b.clone()));
    tokio::spawn(transfer(b, a)).await.unwrap();
}

#[synctest::test]
#[ignore = "fixture"]
#[tokio::test]
async fn one_thread() {
    crossed_transfers().await;
}

#[synctest::test]
#[ignore = "fixture"]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_workers() {
    crossed_transfers().await;
}

#[test]
fn a_deadlock_names_each_await() {
    assert_snapshot!(tasks_of("one_thread"));
}

#[test]
fn so_it_does_with_worker_threads() {
    let tasks = tasks_of("two_workers");
    assert!(tasks.contains("2 tasks (") && tasks.contains("`let _to = to.lock()"), "{tasks}");
    assert!(tasks.contains("`crossed_transfers().await;`"), "{tasks}");
}

#[test]
#[ignore = "fixture"]
fn in_the_callers_process() {
    synctest::run(|| on_tokio(crossed_transfers()));
}

#[test]
fn so_it_does_under_run() {
    let tasks = tasks_in(&see(&mut fixture("in_the_callers_process")).text());
    assert!(tasks.contains("2 tasks (") && tasks.contains("`let _to = to.lock()"), "{tasks}");
}

#[synctest::test(seed = 0)]
#[ignore = "fixture"]
fn on_smol() {
    let (executor, lock) = (smol::Executor::new(), Arc::new(smol::lock::Mutex::new(())));
    let ((_sender, inbox), held) = (smol::channel::unbounded::<()>(), lock.try_lock_arc());
    let locker = executor.spawn(async move {
        smol::Timer::after(SECOND).await;
        drop(lock.lock().await);
    });
    smol::block_on(executor.run(async {
        executor.spawn(smol::Timer::after(SECOND)).await;
        let _receiver = executor.spawn(async move { inbox.recv().await });
        locker.await;
    }));
    drop(held);
}

#[test]
fn so_it_does_on_smol() {
    assert_snapshot!(tasks_of("on_smol"));
}

#[synctest::test]
#[ignore = "fixture"]
async fn with_no_runtime() {
    Notify::new().notified().await;
}

#[test]
fn so_it_does_with_no_runtime() {
    assert_snapshot!(tasks_of("with_no_runtime"));
}

#[synctest::test]
#[ignore = "fixture"]
#[tokio::test]
async fn several_waits_at_once() {
    async fn hear(bell: &Notify) {
        bell.notified().await;
    }
    let ((_sender, mut inbox), bell) = (mpsc::channel::<()>(1), Notify::new());
    let (_other, mut jobs) = mpsc::channel::<()>(1);
    tokio::spawn(async move {
        tokio::select! {
            _ = jobs.recv() => {}
            () = hear(&bell) => {}
        }
    });
    // The channel keeps the waker of the wait that timed out.
    assert!(timeout(SECOND, inbox.recv()).await.is_err());
    let (first, second) = (Notify::new(), Notify::new());
    tokio::join!(hear(&first), second.notified());
}

#[test]
fn a_task_has_each_wait_that_it_is_in_and_none_that_it_has_left() {
    assert_snapshot!(tasks_of("several_waits_at_once"));
}

#[synctest::test]
#[ignore = "fixture"]
fn wakers_left_behind() {
    let channel = || mpsc::channel::<()>(1);
    let [(_a, mut timed_out), (_b, mut aborted), (_c, mut returned), (_d, mut stuck)] =
        [channel(), channel(), channel(), channel()];
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(async move { timeout(SECOND, timed_out.recv()).await });
    let task = runtime.spawn(async move { aborted.recv().await });
    runtime.spawn(async move { stuck.recv().await });
    runtime.block_on(async { timeout(HOUR, returned.recv()).await.unwrap_err() });
    task.abort();
    support::wait_for_nobody();
}

#[test]
fn a_task_that_has_ended_is_not_listed_for_the_waker_that_it_left() {
    let tasks = tasks_of("wakers_left_behind");
    assert!(tasks.lines().count() == 2 && tasks.contains("stuck.recv()"), "{tasks}");
}

#[synctest::test(time_limit = "1m")]
#[ignore = "fixture"]
#[tokio::test]
async fn a_crowd_and_a_recursion() {
    async fn descend(depth: u32) {
        if depth == 0 { sleep(HOUR).await } else { Box::pin(descend(depth - 1)).await }
    }
    for _ in 0..2000 {
        tokio::spawn(async { sleep(HOUR).await });
    }
    descend(200).await;
}

#[test]
fn like_tasks_are_grouped_at_a_limit() {
    assert_snapshot!(tasks_of("a_crowd_and_a_recursion"));
}

#[test]
fn wakers_work_as_before() {
    use std::task::{Wake, Waker};
    struct Count(std::sync::atomic::AtomicU32);
    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
        }
    }
    let check = || {
        let count = Arc::new(Count(0.into()));
        let waker = Waker::from(count.clone());
        let clone = waker.clone();
        assert!(clone.will_wake(&waker) && !clone.will_wake(Waker::noop()));
        assert_eq!(Arc::strong_count(&count), 3);
        clone.wake_by_ref();
        clone.wake();
        drop(waker);
        assert_eq!(Arc::into_inner(count).unwrap().0.into_inner(), 2);
    };
    check();
    synctest::run(check);
}

#[test]
fn a_task_may_wait_on_a_fiber() {
    thread_local!(static WAKER: std::task::Waker = std::task::Waker::from(Arc::new(Deaf)));
    struct Deaf;
    impl std::task::Wake for Deaf {
        fn wake(self: Arc<Self>) {}
    }
    extern "C" fn fiber() {
        WAKER.with(|waker| assert!(waker.clone().will_wake(waker)));
    }
    synctest::run(|| {
        for size in [1 << 16, 1 << 20, 1 << 17] {
            let mut stack = vec![0_u8; size];
            // SAFETY: the fiber returns before its stack and the two contexts go.
            unsafe {
                let [mut home, mut away]: [libc::ucontext_t; 2] = std::mem::zeroed();
                libc::getcontext(&raw mut away);
                (away.uc_stack.ss_sp, away.uc_stack.ss_size) = (stack.as_mut_ptr().cast(), size);
                away.uc_link = &raw mut home;
                libc::makecontext(&raw mut away, fiber, 0);
                assert_eq!(libc::swapcontext(&raw mut home, &raw const away), 0);
            }
        }
    });
}

#[synctest::test(time_limit = "1000years")]
#[ignore = "fixture"]
#[tokio::test]
async fn beside_a_heartbeat() {
    tokio::spawn(async {
        loop {
            sleep(SECOND).await;
        }
    });
    crossed_transfers().await;
}

#[test]
fn a_hang_beside_a_heartbeat_shows_what_ticks_and_what_does_not() {
    let mut command = fixture("beside_a_heartbeat");
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notice = String::new();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    while !notice.contains("`time_limit`") && stderr.read_line(&mut notice).unwrap() != 0 {}
    child.kill().and_then(|()| child.wait()).unwrap();
    let notice = quoted(&notice);
    let (stuck, ticking) = notice.split_once("\nWoken in the last").expect(&notice);
    assert!(stuck.starts_with("synctest: beside_a_heartbeat is still running"), "{notice}");
    assert!(stuck.contains("`let _to = to.lock()") && !stuck.contains("`sleep("), "{notice}");
    assert!(ticking.contains("`sleep(SECOND).await;`") && !ticking.contains(".lock()"), "{notice}");
    assert!(ticking.ends_with("its `time_limit` of 1000years."), "{notice}");
}

/// The name, start and length in microseconds of each slice of a timeline, by the name of its track.
fn slices(name: &str, body: impl FnOnce()) -> Vec<(String, String, u64, u64)> {
    let folder = scratch(name);
    let run = || Bubble::new().trace(folder.join("t.json")).run(body);
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
    let file = std::fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let json: serde_json::Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let events = json["traceEvents"].as_array().unwrap();
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let slice = |event: &serde_json::Value| {
        let names_track = |other: &&serde_json::Value| {
            other["name"] == "thread_name" && other["tid"] == event["tid"]
        };
        let track = text(&events.iter().find(names_track).unwrap()["args"]["name"]);
        let number = |key: &str| event[key].as_f64().unwrap() as u64;
        (track, quoted(&text(&event["name"])), number("ts"), number("dur"))
    };
    events.iter().filter(|event| event["ph"] == "X").map(slice).collect()
}

#[test]
fn a_timeline_has_each_tasks_waits() {
    async fn nap() {
        sleep(SECOND).await;
        sleep(2 * SECOND).await;
    }
    async fn oversleep() {
        sleep(HOUR).await;
    }
    let slices = slices("waits", || {
        on_tokio(async {
            tokio::spawn(oversleep());
            tokio::spawn(nap()).await.unwrap();
        });
    });
    let waits = |task: &str| -> Vec<_> {
        let waits = slices.iter().filter(|s| s.0.starts_with(task) && s.1.starts_with("waits"));
        waits.map(|s| (s.1.split_once('`').unwrap().1, s.2 / 1_000_000, s.3 / 1_000_000)).collect()
    };
    let naps = [("sleep(SECOND).await;`", 0, 1), ("sleep(2 * SECOND).await;`", 1, 2)];
    assert_eq!(waits("task nap #"), naps, "{slices:#?}");
    assert_eq!(waits("task oversleep #"), [("sleep(HOUR).await;`", 0, 3)], "{slices:#?}");
}

#[test]
fn a_timeline_marks_a_panic_before_the_destructors_run() {
    struct Slow;
    impl Drop for Slow {
        fn drop(&mut self) {
            std::thread::sleep(HOUR);
        }
    }
    let slices = slices("panic", || {
        let _slow = Slow;
        std::thread::sleep(SECOND);
        panic!("on purpose");
    });
    let panics: Vec<_> = slices.iter().filter(|s| s.1 == "panics").map(|s| s.2).collect();
    assert_eq!(panics, [1_000_000], "{slices:#?}");
}

#[synctest::test]
#[ignore = "fixture"]
fn returns_an_error() -> Result<(), &'static str> {
    std::thread::sleep(SECOND);
    Err("on purpose")
}

#[test]
fn a_returned_error_is_no_panic() {
    see(&mut fixture("returns_an_error")).failed().has("Last events").lacks("panics");
}
