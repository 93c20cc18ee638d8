//! The `synctest` command.

#[cfg(supported)]
fn main() -> std::process::ExitCode {
    cargo_synctest::synctest()
}

#[cfg(not(supported))]
include!("../unsupported.rs");
