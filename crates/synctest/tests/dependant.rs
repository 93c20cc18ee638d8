//! A package that depends on synctest, under cargo and nextest.
mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use support::*;

const MANIFEST: &str = r#"
[package]
name = "a-dependant"
edition = "2024"

[features]
default = ["plain"]
plain = []
stuck = []

[workspace]

[dev-dependencies.synctest]
"#;

const LIBRARY: &str = r#"
//! ```
//! let slept = synctest::Bubble::new().schedules(3).run(|| {
//!     std::thread::sleep(std::time::Duration::from_secs(3600));
//!     synctest::elapsed().as_secs()
//! });
//! assert_eq!(slept, 3600);
//! ```
"#;

const TESTS: &str = r#"
#![deny(warnings)]

#[synctest::test]
async fn passes() {
    synctest::idle().await;
}

#[synctest::test]
#[should_panic]
fn panics() {
    panic!();
}

#[test]
fn runs() {
    synctest::run(synctest::wait);
}

#[cfg(all(feature = "stuck", not(feature = "plain")))]
mod r#mod {
    #[synctest::test(seed = 3)]
    fn deadlocks() {
        std::thread::park();
    }
}
"#;

/// The package's folder. Its build is kept from run to run.
static PACKAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    let synctest = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dependant");
    let manifest = format!("{MANIFEST}path = {synctest:?}\n");
    let files =
        [("Cargo.toml", &*manifest), ("src/lib.rs", LIBRARY), ("tests/two-words.rs", TESTS)];
    for (name, text) in files {
        let path = folder.join(name);
        if fs::read_to_string(&path).ok().as_deref() != Some(text) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
    }
    // The same versions are already on this machine.
    fs::copy(synctest.join("../../Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    folder
});

/// Runs a command line in the package's folder.
fn shell(line: &str) -> Seen {
    let mut shell = command("sh");
    shell.args(["-c", line]).current_dir(&*PACKAGE).env("CARGO_TARGET_DIR", PACKAGE.join("target"));
    see(shell.env("CARGO_NET_OFFLINE", "true").env("CARGO_TERM_COLOR", "never"))
}

#[test]
fn tests_and_doctests_pass() {
    let seen = shell("cargo test").has("ok. 3 passed").has("ok. 1 passed");
    assert!(seen.status.success());
}

#[test]
fn the_printed_command_repeats_the_failure() {
    let repeat = "SYNCTEST_SEED=0 cargo test -p a-dependant --test two-words \
                  --no-default-features --features stuck -- --exact 'r#mod::deadlocks'\n";
    shell("SYNCTEST_SEED=0 cargo test --no-default-features -F stuck").failed().has(repeat);
    shell(repeat).failed().has("running 1 test").has(repeat);
}

#[test]
fn nextest_gets_the_same_results() {
    if installed("cargo-nextest") {
        let seen = shell("cargo nextest run --no-fail-fast --no-default-features -F stuck");
        seen.has("3 passed, 1 failed").has("synctest: deadlock");
    }
}

#[test]
fn nothing_passes_where_bubbles_cannot_run() {
    let reason = "synctest needs Linux with dynamically linked glibc";
    let test = format!(
        "RUSTFLAGS=-Ctarget-feature=+crt-static cargo test --test two-words \
         --target {}-unknown-linux-gnu",
        std::env::consts::ARCH
    );
    let seen = shell(&test).has("0 passed; 1 failed; 2 ignored");
    // A static target has no shared libraries. rustc says so, and a manifest cannot prevent that.
    let seen =
        seen.has("`synctest` (lib) generated 1 warning").has("unsupported crate type `cdylib`");
    let seen = seen.lacks("(test \"two-words\") generated");
    assert_eq!(
        seen.has(&format!("passes ... ignored, {reason}")).stdout.matches(reason).count(),
        3
    );
    shell(&format!("{test} -- --include-ignored")).has("0 passed; 3 failed");
}
