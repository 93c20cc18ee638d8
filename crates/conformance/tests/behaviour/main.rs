//! What programs see in a bubble, checked against the contract.

mod busy_loops;
mod bypass;
mod calendar;
mod clocks;
mod descendants;
mod failures;
mod kernel_io;
mod libc_threads;
mod libraries;
mod loopback;
mod native;
mod other_tests;
mod outside;
mod outside_descriptors;
mod patience;
mod pokes;
mod prelude;
mod primitives;
mod random_programs;
mod rare_waits;
mod runtimes;
mod seeds;
mod shared_process;
mod spins;
mod thread_state;
mod trials;
