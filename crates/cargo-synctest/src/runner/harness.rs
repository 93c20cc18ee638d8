//! Tells what kind of program a test binary is, without running it.

use std::path::Path;
use synctest::__private::libtest;

/// The variable in which rustdoc's merged doctests look for the program that runs one of them.
pub const DOCTEST_PROGRAM: &str = "RUSTDOC_DOCTEST_BIN_PATH";
/// The variable in which they tell that program which one.
pub const DOCTEST_NUMBER: &str = "RUSTDOC_DOCTEST_RUN_NB_TEST";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harness {
    Libtest,
    /// A target with `harness = false`.
    Custom,
    Doctest,
    /// A crate's doctests in one binary, as edition 2024 builds them.
    MergedDoctests,
}

impl Harness {
    /// Cargo tells a runner nothing, but each harness has the names of its variables in its data.
    pub fn of(binary: &Path) -> Self {
        if libtest::is_doctest(binary) {
            let is_whole = std::env::var_os(DOCTEST_NUMBER).is_none()
                && libtest::mentions(binary, DOCTEST_PROGRAM);
            if is_whole { Self::MergedDoctests } else { Self::Doctest }
        } else if libtest::is_in(binary) {
            Self::Libtest
        } else {
            Self::Custom
        }
    }
}
