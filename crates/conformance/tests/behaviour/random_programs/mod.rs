//! Seeded random programs end at the times that a reference model gives.
//!
//! `CONFORMANCE_PROGRAMS` sets how many to run, and `CONFORMANCE_FIRST_PROGRAM` the first seed.

mod execute;
mod program;
mod reference;

use crate::prelude::*;
use program::Program;

/// A bubble runs many programs, one after another, under one schedule seed.
const PER_BUBBLE: usize = 20;

#[test]
fn end_when_the_reference_says() {
    let first = fixture::count("CONFORMANCE_FIRST_PROGRAM", 0);
    let seeds: Vec<_> = (first..first + fixture::count("CONFORMANCE_PROGRAMS", 400)).collect();
    for batch in seeds.chunks(PER_BUBBLE) {
        synctest::Bubble::new().seed(batch[0]).run(|| {
            for &seed in batch {
                let program = Program::random(seed);
                let expected = reference::trace(&program);
                assert_eq!(execute::trace(&program), expected, "program {seed}: {program:#?}");
            }
        });
    }
}
