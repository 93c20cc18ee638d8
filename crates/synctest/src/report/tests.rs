use super::activity::Activity;
use super::failure::Report;
use super::samples::{MILLI, failure, stack, thread, timeline};
use super::stack::Stack;
use super::threads::Stacks;
use super::{Cause, Failure, Notice};
use crate::event::{EventKind, Hold, Wait, Waker};
use insta::assert_snapshot;
use std::time::Duration;

const BLOCK: &str = "synctest::engine::block @ /code/synctest/src/engine/block.rs:10:5";
const HOOK: &str = "syscall @ /code/synctest/src/entry/syscall.rs:20:9";
const LOCK: &str = "std::sync::poison::mutex::Mutex<T>::lock \
                    @ /rustc/0abc/library/std/src/sync/poison/mutex.rs:490:24";
const TAKE: &str = "bank::take::{{closure}} @ ./tests/bank.rs:14:30";
const START: &str = "start_thread @ ./nptl/pthread_create.c:442:8";
const POOL: &str =
    "pool::Worker::run @ /home/u/.cargo/registry/src/index-1/pool-1.2.3/src/lib.rs:7:1";

fn text(failure: &Failure) -> String {
    Report(failure, Stacks::Line).to_string()
}

fn user_line(calls: &[&str]) -> Option<String> {
    let text = stack(calls);
    let stack = Stack::parse(&text);
    let frame = stack.frames[stack.user_frame()?];
    Some(frame.line().unwrap_or(frame.name()).into())
}

#[test]
fn a_deadlock() {
    use EventKind::*;
    let mut failure = failure(
        Cause::Deadlock,
        vec![
            thread(0, "main", Wait::Join(1), &[BLOCK, "bank::test @ ./tests/bank.rs:20:5"]),
            thread(1, "payer", Wait::Futex, &[BLOCK, HOOK, LOCK, TAKE, START]),
            thread(2, "auditor", Wait::Futex, &[BLOCK, HOOK, LOCK, TAKE, START]),
        ],
    );
    let at = 5000 * MILLI;
    let events = [
        (0, 2, Blocked(Wait::Sleep)),
        (at, 2, Jump(at)),
        (at, 2, Woken(Waker::Deadline)),
        (at, 2, Blocked(Wait::Futex)),
    ];
    *failure.timeline = timeline(&["main", "payer", "auditor"], &events);
    failure.timeline.dropped = 7;
    failure.summary.unrepeatable = Some(Hold::Child(123));
    failure.command = Some("SYNCTEST_SEED=0 cargo test --test bank -- --exact test".into());
    assert_snapshot!(text(&failure));
    assert!(failure.is_deadlock() && !failure.is_limit() && !failure.is_leftover());
}

#[test]
fn every_other_cause() {
    let causes = [
        Cause::Leftover,
        Cause::DeniedLeak,
        Cause::TimeLimit(Duration::from_secs(3600)),
        Cause::JumpLimit(10_000_000),
        Cause::Shared(1),
        Cause::UnseenCall(1, "io_uring_enter".into()),
        Cause::Unsupported { thread: 1, what: "an inline system call", needs: "Linux 5.11" },
    ];
    let mut janitor = thread(1, "janitor", Wait::Sleep, &[BLOCK, "<unknown>", TAKE, START]);
    janitor.deadline = Some(Duration::from_secs(90));
    let reports = causes.map(|cause| text(&failure(cause, vec![janitor.clone()])));
    assert_snapshot!(reports.join("\n\n--------\n\n"));
}

#[test]
fn thousands_of_threads_take_a_few_lines_and_the_odd_one_shows() {
    let name = |n| if n == 77 { "janitor".into() } else { format!("worker-{n}") };
    let threads = (0..5000).map(|n| thread(n, &name(n), Wait::Futex, &[BLOCK, POOL, START]));
    assert_snapshot!(text(&failure(Cause::Leftover, threads.collect())));
}

#[test]
fn control_characters_stay_text() {
    let name = "a\u{1b}[2J\n\u{202e}\"b\" नमस्ते";
    let report = text(&failure(Cause::Deadlock, vec![thread(0, name, Wait::Join(0), &[])]));
    let label = r#""a\u{1b}[2J\n\u{202e}"b" नमस्ते" #0"#;
    assert!(report.contains(&format!("{label} waits for {label} to end")), "{report}");
}

#[test]
fn stacks_show_when_asked_for() {
    let calls = [BLOCK, LOCK, TAKE, POOL, "bank::test @ ./tests/bank.rs:20:5"];
    let failure = failure(Cause::Deadlock, vec![thread(0, "a", Wait::Futex, &calls)]);
    let shows = |stacks, word| Report(&failure, stacks).to_string().contains(word);
    assert!(!shows(Stacks::Line, "bank.rs:20") && shows(Stacks::Short, "bank.rs:20"));
    for other in ["block.rs", "mutex.rs", "pool-1.2.3"] {
        assert!(!shows(Stacks::Short, other) && shows(Stacks::Full, other), "{other}");
    }
}

#[test]
fn the_users_line_is_past_synctest_std_and_dependencies() {
    let git = "queue::pop @ /home/u/.cargo/git/checkouts/queue-1f/9a8b/src/lib.rs:3:1";
    let local_std = "core::hint::spin_loop @ /opt/rustlib/src/rust/library/core/src/hint.rs:1:1";
    let signal = "__restore_rt";
    let calls = [BLOCK, HOOK, signal, local_std, LOCK, git, POOL, TAKE, START];
    assert_eq!(user_line(&calls).unwrap(), "tests/bank.rs:14");
    assert_eq!(user_line(&[BLOCK, HOOK, POOL, START]), None);
    assert_eq!(user_line(&[BLOCK, "main @ /app/main.c:12"]).unwrap(), "/app/main.c:12");
}

#[test]
fn synctests_own_tests_are_the_user() {
    let own =
        ["synctest::engine::block @ ./src/engine/block.rs:1:1", "poll @ ./src/entry/io.rs:2:2"];
    assert_eq!(user_line(&[own[0], own[1], TAKE]).unwrap(), "tests/bank.rs:14");
}

#[test]
fn with_line_tables_only_functions_have_no_paths() {
    let own = "stack_of @ /code/synctest/src/engine/core/survey.rs:1:1";
    let calls = [own, HOOK, "{closure#0} @ ./tests/bank.rs:14:30"];
    assert_eq!(user_line(&calls).unwrap(), "tests/bank.rs:14");
}

#[test]
fn without_debug_info_the_function_stands_for_the_line() {
    let calls = [
        "synctest::engine::block",
        "syscall",
        "std::sys::sync::mutex::futex::Mutex::lock_contended",
        "pool::Pool::get",
        "bank::take",
        "bank::test::{{closure}}",
        "<F as core::ops::function::FnOnce<A>>::call_once",
        "<unknown>",
    ];
    assert_eq!(user_line(&calls).unwrap(), "bank::take");
    assert_eq!(user_line(&["<unknown>", "<unknown>"]), None);
    assert_eq!(user_line(&[]), None);
}

#[test]
fn the_call_that_the_user_made_names_the_wait() {
    let park = "std::thread::park";
    let condvar = "std::sync::poison::condvar::Condvar::wait";
    let cases: [(&[&str], _); 7] = [
        (&[park], Activity::Parked),
        (&[park, "std::sync::mpsc::Receiver<T>::recv"], Activity::Receiving),
        (&[park, "std::thread::scoped::scope"], Activity::Scope),
        (&[condvar, "std::sync::barrier::Barrier::wait"], Activity::Waiting(Wait::Barrier)),
        (&[condvar, "rt::Runtime::block_on"], Activity::Future),
        (&["std::sys::sync::once::futex::Once::call"], Activity::Waiting(Wait::Once)),
        (&["core::ops::function::FnOnce::call_once"], Activity::Waiting(Wait::Futex)),
    ];
    for (calls, expected) in cases {
        // What is outside the user's frame is not what the thread waits in.
        let text = stack(&[&[BLOCK], calls, &[TAKE, LOCK]].concat());
        assert_eq!(Activity::of(Some(Wait::Futex), &Stack::parse(&text)), expected, "{calls:?}");
    }
}

#[test]
fn notices() {
    let notice = |hold, thread: Option<&str>| Notice {
        hold,
        command: None,
        real: Duration::from_millis(10_004),
        elapsed: Duration::from_micros(70_002_345),
        name: Some("tests::sync".into()),
        thread: thread.map(Into::into),
        time_limit: None,
        outside_patience: None,
        is_process_shared: true,
    };
    let (socket, busy) = (notice(Hold::Socket(7), None), notice(Hold::BusyLoop, Some("poller")));
    let jump =
        super::JumpNotice { name: Some("tests::\x1b".into()), fd: 7, elapsed: socket.elapsed };
    let (child, thread) = (notice(Hold::Child(0), None), notice(Hold::Thread, None));
    assert_snapshot!(format!("{socket}\n{busy}\n{child}\n{thread}\n{jump}"));

    let minute = Some(Duration::from_secs(60));
    for hold in [Hold::Socket(7), Hold::Child(1), Hold::Thread, Hold::StaticLock, Hold::Computation]
    {
        let (time_limit, outside_patience, is_process_shared) = (minute, minute, false);
        let text = Notice { time_limit, outside_patience, is_process_shared, ..notice(hold, None) };
        let text = text.to_string();
        let is_offered = |setting| text.contains(setting);
        assert!(
            !["--time-limit", "--outside-patience", "#[synctest::test]"]
                .into_iter()
                .any(is_offered),
            "{text}"
        );
        assert_eq!(text.contains(" of 1m"), hold != Hold::StaticLock, "{text}");
    }
}
