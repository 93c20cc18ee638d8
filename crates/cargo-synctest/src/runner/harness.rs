//! Tells what kind of program a test binary is, without running it.

use elf::ElfStream;
use elf::endian::AnyEndian;
use memchr::memmem;
use std::fs::File;
use std::path::Path;

/// The variable in which rustdoc's merged doctests look for the program that runs one of them.
pub const DOCTEST_PROGRAM: &str = "RUSTDOC_DOCTEST_BIN_PATH";
/// The variable in which they tell that program which one.
pub const DOCTEST_NUMBER: &str = "RUSTDOC_DOCTEST_RUN_NB_TEST";

/// A variable that only libtest reads.
const LIBTEST_VARIABLE: &str = "__RUST_TEST_INVOKE";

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
        let data = constants(binary).unwrap_or_default();
        let has = |name| memmem::find(&data, str::as_bytes(name)).is_some();
        if binary.ends_with("rust_out") {
            let is_whole = has(DOCTEST_PROGRAM) && std::env::var_os(DOCTEST_NUMBER).is_none();
            if is_whole { Self::MergedDoctests } else { Self::Doctest }
        } else if has(LIBTEST_VARIABLE) {
            Self::Libtest
        } else {
            Self::Custom
        }
    }
}

fn constants(binary: &Path) -> Option<Vec<u8>> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(binary).ok()?).ok()?;
    let section = *elf.section_header_by_name(".rodata").ok()??;
    Some(elf.section_data(&section).ok()?.0.to_vec())
}
