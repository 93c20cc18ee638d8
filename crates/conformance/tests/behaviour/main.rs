//! What programs see in a bubble, checked against the contract.

mod busy_loops;
mod bypass;
mod calendar;
mod clocks;
mod failures;
mod libraries;
mod loopback;
mod native;
mod outside;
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
