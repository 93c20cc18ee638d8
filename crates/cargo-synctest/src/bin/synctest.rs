//! The `synctest` command.

fn main() -> std::process::ExitCode {
    cargo_synctest::synctest()
}
