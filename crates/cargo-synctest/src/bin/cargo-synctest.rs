//! The `cargo synctest` command.

#[cfg(supported)]
fn main() -> std::process::ExitCode {
    cargo_synctest::cargo_synctest()
}

#[cfg(not(supported))]
include!("../unsupported.rs");
