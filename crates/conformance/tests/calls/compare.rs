//! Runs a case once on each side, and compares the transcripts.

use synctest_conformance::fixture::{self, Run};
use synctest_conformance::transcript;

/// A case's full name and its body.
pub type Case = (&'static str, fn());

/// Names the case that a fixture runs.
const CHOICE: &str = "CONFORMANCE_CASE";

/// Lists a family's cases, and makes a test of each.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub const CASES: &[crate::compare::Case] =
            &[$((concat!(module_path!(), "::same::", stringify!($case)), || {
                #[allow(unused_unsafe, reason = "the cases written in C are safe to call")]
                // SAFETY: only `run_chosen` calls this, in a process that runs nothing else.
                unsafe { $case() }
            })),*];

        mod same {
            $(#[test]
            fn $case() {
                crate::compare::each_side(concat!(module_path!(), "::", stringify!($case)));
            })*
        }
    };
}

pub fn each_side(case: &str) {
    let kernel = side("on_the_kernel", case);
    let expected = transcript::lines(&kernel.passed().output);
    assert!(!expected.is_empty(), "the case records nothing");
    println!("on the kernel:\n{}", expected.join("\n"));

    for fixture in ["in_a_bubble", "in_a_child"] {
        let bubble = side(fixture, case);
        let actual = transcript::lines(&bubble.output);
        let differences: String = std::iter::zip(&expected, &actual)
            .filter(|(expected, actual)| expected != actual)
            .filter(|(expected, actual)| {
                fixture != "in_a_child" || !is_documented(expected, actual)
            })
            .map(|(expected, actual)| format!("kernel: {expected}\nbubble: {actual}\n"))
            .collect();
        assert!(differences.is_empty(), "the kernel and {fixture} differ:\n{differences}");
        bubble.passed();
        assert_eq!(expected.len(), actual.len());
    }
}

/// Whether the manual gives this as a way in which a child differs. It sees old files in the day before
/// the bubble's start, and a reset gives it `POLLHUP` with no `POLLERR`.
fn is_documented(expected: &str, actual: &str) -> bool {
    let events = |events| format!(", 0) => Ok({events})");
    expected.starts_with("modified(c\"/bin/sh\")")
        || (expected.starts_with("await_events(")
            && expected.ends_with(&events(libc::POLLHUP | libc::POLLERR))
            && actual.ends_with(&events(libc::POLLHUP)))
}

fn side(fixture: &str, case: &str) -> Run {
    let directory = tempfile::tempdir().unwrap();
    Run::of(fixture::command(fixture).env(CHOICE, case).current_dir(&directory))
}

pub fn run_chosen(families: &[&[Case]]) {
    let chosen = std::env::var(CHOICE).unwrap();
    let (_, body) = families.iter().copied().flatten().find(|(name, _)| *name == chosen).unwrap();
    body();
}

/// Runs `body` as the only thread of a new process, so that the test harness's main thread cannot
/// take a signal meant for it.
pub fn alone(body: fn()) {
    // SAFETY: the only other thread waits for this one, and holds no lock that the child needs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::_exit(std::panic::catch_unwind(body).is_err().into());
        }
        let mut status = 0;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}
