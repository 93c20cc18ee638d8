//! On aarch64, the instructions that bypass libc are rewritten. The program must not notice.
//!
//! They are a binary of their own, because code that reads the counter's frequency fixes its rate.

#![cfg(target_arch = "aarch64")]

use std::arch::asm;
use std::hint::black_box;
use std::thread::{self, sleep};
use synctest_conformance::fixture::{self, Run};
use synctest_conformance::time::{HOUR, takes};

const AN_HOUR: libc::timespec = libc::timespec { tv_sec: 3600, tv_nsec: 0 };

/// Reads the counter into the register of that name.
macro_rules! counter_in {
    ($register:tt) => {{
        let ticks: u64;
        // SAFETY: Linux lets user code read the counter.
        unsafe { asm!(concat!("mrs ", $register, ", cntvct_el0"), out($register) ticks) };
        ticks
    }};
}

/// A system call and a counter read, checked against what libc says.
fn bypass_libc() -> bool {
    let process: u32;
    // SAFETY: the call takes no arguments.
    unsafe { asm!("svc 0", in("x8") libc::SYS_getpid, out("x0") process) };
    process == std::process::id() && counter_in!("x0") != 0
}

#[synctest::test]
fn the_counter_reaches_any_register_at_the_stated_rate() {
    let read = || [counter_in!("x0"), counter_in!("x16"), counter_in!("x17"), counter_in!("x30")];
    let frequency: u64;
    // SAFETY: Linux lets user code read the frequency.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) frequency) };
    let before = read();
    sleep(HOUR);
    assert_eq!(read(), before.map(|ticks| ticks + 3600 * frequency));
}

#[synctest::test]
fn registers_and_flags_survive_a_call_that_blocks() {
    let check = |index: u64| {
        let expected = ([1, 2, 3, 4, 5].map(|n| n + 10 * index), [index as f64, 0.5], index);
        let (mut words, mut floats, mut is_one) = expected;
        // SAFETY: the request is a `timespec`, and no remainder is asked for.
        takes(HOUR, || unsafe {
            asm!("cmp {is_one}, 1", "svc 0", "cset {is_one}, eq", is_one = inout(reg) is_one,
                in("x8") libc::SYS_nanosleep, inout("x0") &AN_HOUR => _, in("x1") 0_usize,
                inout("x9") words[0], inout("x16") words[1], inout("x17") words[2],
                inout("x18") words[3], inout("x30") words[4],
                inout("v0") floats[0], inout("v31") floats[1]);
        });
        assert_eq!((words, floats, is_one), expected);
    };
    let other = thread::spawn(move || check(1));
    check(0);
    other.join().unwrap();
}

#[synctest::test]
fn constants_that_look_like_instructions_stay() {
    static LOOK_ALIKES: [u32; 2] = [0xD400_0001, 0xD53B_E040];
    assert_eq!(black_box(&LOOK_ALIKES).map(|word| !word), [0x2BFF_FFFE, 0x2AC4_1FBF]);
}

#[test]
fn an_outside_thread_may_block_every_signal() {
    assert!(synctest::run(bypass_libc));
    // SAFETY: the set is filled before it is used.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const all, std::ptr::null_mut());
    }
    assert!(bypass_libc());
}

#[synctest::test]
fn a_forked_child_runs_the_instructions_itself() {
    let mut status = -1;
    // SAFETY: the child makes only system calls.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(i32::from(!bypass_libc())),
            child => libc::waitpid(child, &raw mut status, 0),
        };
    }
    assert_eq!(status, 0);
}

#[synctest::test]
#[ignore = "fixture"]
fn stuck() {
    let (input, _output) = std::io::pipe().unwrap();
    rustix::io::read(&input, &mut [0]).unwrap();
}

#[test]
fn a_report_has_the_line_past_the_detour() {
    let run = Run::of(&mut fixture::command("stuck"));
    run.failed().says(&["deadlock", "tests/detours.rs:"]);
}

#[synctest::test]
#[ignore = "fixture"]
fn without_unwind_tables() {
    #[unsafe(naked)]
    unsafe extern "C" fn nanosleep(request: &libc::timespec, remainder: usize) -> i32 {
        std::arch::naked_asm!("mov x8, {}", "svc 0", "ret", const libc::SYS_nanosleep)
    }
    // SAFETY: the request is a `timespec`, and no remainder is asked for.
    while unsafe { nanosleep(&AN_HOUR, 0) } == -libc::EINTR {}
}

#[test]
fn a_call_that_was_not_rewritten_fails_by_name() {
    let run = Run::of(&mut fixture::command("without_unwind_tables"));
    run.failed().says(&["an inline system call", "unwind tables"]);
}
