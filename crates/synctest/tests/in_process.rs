//! `run`, `try_run`, `block_on` and the functions that a body calls.
mod support;

use std::future::{pending, poll_fn};
use std::panic::catch_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use support::*;
use synctest::{Bubble, Clock, block_on, elapsed, idle, run};

fn panic_message(body: fn()) -> String {
    *catch_unwind(body).unwrap_err().downcast().unwrap()
}

#[test]
fn the_body_borrows_and_returns() {
    let mut woke = Vec::new();
    let calendar = run(|| {
        thread::sleep(HOUR);
        woke.push(elapsed());
        SystemTime::now()
    });
    assert_eq!(woke, [HOUR]);
    assert_eq!(calendar, UNIX_EPOCH + Duration::from_secs(946_684_800) + HOUR);
    assert!(!synctest::is_active());
}

#[test]
fn options_reach_the_bubble() {
    let ticks = |clock| Bubble::new().clock(clock).run(|| Instant::now() != Instant::now());
    assert_eq!((ticks(Clock::Exact), ticks(Clock::Ticking)), (false, true));
    assert_eq!(Bubble::new().start(UNIX_EPOCH + HOUR).run(SystemTime::now), UNIX_EPOCH + HOUR);
    assert_eq!(Bubble::new().start(UNIX_EPOCH - HOUR).run(SystemTime::now), UNIX_EPOCH - HOUR);
    let failure = Bubble::new().seed(9).time_limit(HOUR).try_run(|| thread::sleep(HOUR * 2));
    let failure = failure.unwrap_err();
    assert!(failure.is_limit() && failure.seed() == 9, "{failure}");
}

#[test]
fn a_panic_keeps_its_payload() {
    let from_run = catch_unwind(|| run(|| std::panic::panic_any(7)));
    let from_try_run = catch_unwind(|| Bubble::new().try_run(|| std::panic::panic_any(7)).is_ok());
    assert_eq!(from_run.unwrap_err().downcast_ref(), Some(&7));
    assert_eq!(from_try_run.unwrap_err().downcast_ref(), Some(&7));
}

#[test]
fn misuse_names_the_function_or_the_rule() {
    let outside: [(&str, fn()); 5] = [
        ("wait()", synctest::wait),
        ("sleep()", || synctest::sleep(HOUR)),
        ("elapsed()", || assert!(elapsed().is_zero())),
        ("set_system_time()", || synctest::set_system_time(UNIX_EPOCH)),
        ("idle()", || {
            assert!(pin!(idle()).poll(&mut Context::from_waker(Waker::noop())).is_ready())
        }),
    ];
    for (name, call) in outside {
        assert!(panic_message(call).contains(&format!("{name} was called outside a bubble")));
    }
    assert!(panic_message(|| run(|| run(|| ()))).contains("inside another bubble"));
    let nested = || run(|| Bubble::new().try_run(|| ()).unwrap());
    assert!(panic_message(nested).contains("inside another bubble"));
    assert!(panic_message(|| drop(Bubble::new().trace("a.png"))).contains("a.png"));
}

#[test]
fn a_leftover_is_a_panic_that_names_it() {
    let leave = || {
        run(|| drop(thread::Builder::new().name("janitor".into()).spawn(wait_for_nobody)));
    };
    assert!(panic_message(leave).contains("janitor"));
}

#[test]
#[ignore = "fixture"]
fn stuck() {
    Bubble::new().seed(5).run(wait_for_nobody);
}

#[test]
fn a_stuck_body_reports_past_capture_and_ends_the_process() {
    let seen = see(fixture("stuck").env("SYNCTEST_SEED", "6"));
    assert_eq!(seen.status.code(), Some(101));
    assert!(seen.stderr.contains("deadlock"), "{}", seen.text());
    seen.has("SYNCTEST_SEED=6 cargo test -p synctest --test in_process ").has("--exact stuck ");
}

#[test]
fn block_on_joins_a_bubble_that_is_there() {
    run(|| {
        thread::sleep(HOUR);
        assert_eq!(block_on(async { elapsed() }), HOUR);
    });
}

#[test]
fn a_future_that_keeps_waking_itself_lets_other_threads_run() {
    let done = Arc::new(AtomicBool::new(false));
    let end = block_on(async {
        let flag = Arc::clone(&done);
        thread::spawn(move || flag.store(true, SeqCst));
        poll_fn(|context| {
            context.waker().wake_by_ref();
            if done.load(SeqCst) { Poll::Ready(elapsed()) } else { Poll::Pending }
        })
        .await
    });
    assert_eq!(end, Duration::ZERO);
}

#[test]
fn a_wake_survives_a_park_inside_the_future() {
    let mut polls = 0;
    block_on(poll_fn(|context| {
        polls += 1;
        context.waker().wake_by_ref();
        thread::park();
        if polls < 3 { Poll::Pending } else { Poll::Ready(()) }
    }));
    assert_eq!(polls, 3);
}

#[test]
fn many_tasks_are_idle_at_once_under_any_seed() {
    for seed in 0..20 {
        Bubble::new().seed(seed).run(|| {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            builder.worker_threads(2).enable_all().build().unwrap().block_on(async {
                let timer = tokio::spawn(tokio::time::sleep(HOUR));
                let waiters: tokio::task::JoinSet<_> = (0..10).map(|_| idle()).collect();
                assert_eq!(waiters.join_all().await.len(), 10);
                assert!(!timer.is_finished() && elapsed().is_zero());
            });
        });
    }
}

#[test]
fn a_cancelled_idle_leaves_nothing_behind() {
    let cancel = async {
        tokio::select! {
            biased;
            () = idle() => unreachable!(),
            () = async {} => {}
        }
    };
    Bubble::new().try_run(|| block_on(cancel)).unwrap();
    assert!(Bubble::new().try_run(|| block_on(pending::<()>())).unwrap_err().is_deadlock());
}
