//! Runs each case on the kernel, in a bubble and in a bubble's child, and compares every result and errno.
//!
//! A case is an `unsafe fn` that calls libc as a C program would. It has a process and an empty
//! working directory to itself, so it may change signal handlers, and need not close or free.
//! No case depends on speed: a wait that should expire has nothing else to end it, and a wait that
//! should be woken is ended by a thread that has first seen it block.
#![allow(unsafe_op_in_unsafe_fn, reason = "nearly every line of a case is a call into libc")]

#[macro_use]
mod compare;
#[macro_use]
mod observe;

mod attributes;
mod clocks;
mod conditions;
mod cpu_time;
mod datagrams;
mod descriptors;
mod entropy;
mod epoll;
mod event_descriptors;
mod files;
mod futex;
mod futex2;
mod handlers;
mod locks;
mod native;
mod pipes;
mod poll;
mod processes;
mod signal_waits;
mod signals;
mod streams;
mod tcp;
mod terminals;
mod threads;
mod timers;
mod tools;

const FAMILIES: &[&[compare::Case]] = &[
    attributes::CASES,
    clocks::CASES,
    conditions::CASES,
    cpu_time::CASES,
    datagrams::CASES,
    descriptors::CASES,
    entropy::CASES,
    epoll::CASES,
    event_descriptors::CASES,
    files::CASES,
    futex::CASES,
    futex2::CASES,
    locks::CASES,
    native::CASES,
    pipes::CASES,
    poll::CASES,
    processes::CASES,
    signal_waits::CASES,
    signals::CASES,
    streams::CASES,
    tcp::CASES,
    terminals::CASES,
    threads::CASES,
    timers::CASES,
];

#[test]
#[ignore = "fixture"]
fn on_the_kernel() {
    compare::alone(|| compare::run_chosen(FAMILIES));
}

#[synctest::test]
#[ignore = "fixture"]
fn in_a_bubble() {
    compare::run_chosen(FAMILIES);
}

#[synctest::test]
#[ignore = "fixture"]
fn in_a_child() {
    compare::alone(|| compare::run_chosen(FAMILIES));
}
