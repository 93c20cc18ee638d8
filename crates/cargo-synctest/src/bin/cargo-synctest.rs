//! The `cargo synctest` command.

fn main() -> std::process::ExitCode {
    cargo_synctest::cargo_synctest()
}
