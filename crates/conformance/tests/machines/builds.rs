//! Other ways to build a user's crate. Each compiles synctest again.

use std::fs;
use std::path::Path;
use std::process::Command;
use synctest_conformance::fixture::Run;

const SOURCE: &str = r#"
#[synctest::test]
fn sleeps() {
    let hour = std::time::Duration::from_secs(3600);
    std::thread::spawn(move || only_in_the_bubble(hour)).join().unwrap();
    assert_eq!(synctest::elapsed(), hour);
}

#[synctest::test]
#[ignore]
fn leaks() {
    (0..10).for_each(|_| std::mem::forget(std::hint::black_box(vec![1_u8; 100])));
}

#[cfg(test)]
fn only_in_the_bubble(length: std::time::Duration) {
    std::thread::sleep(length);
}
"#;

/// Writes a crate and runs its test, with the variables in `settings`. Returns the command.
fn cargo_test(name: &str, profile: &str, settings: &[(&str, &str)]) -> Command {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let synctest = concat!(env!("CARGO_MANIFEST_DIR"), "/../synctest");
    let manifest = format!(
        "[package]\nname = 'user'\nedition = '2024'\n[workspace]\n\
         [dev-dependencies]\nsynctest = {{ path = {synctest:?} }}\n"
    );
    fs::create_dir_all(folder.join("src")).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.join("src/lib.rs"), SOURCE).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["test", "--offline", "--lib", "--target-dir", "target", "--profile", profile]);
    Run::of(cargo.current_dir(&folder).envs(settings.iter().copied())).passed();
    cargo
}

#[test]
#[ignore = "trial"]
fn release() {
    cargo_test("release", "release", &[]);
}

#[test]
#[ignore = "trial"]
fn link_time_optimisation() {
    for kind in ["thin", "fat"] {
        cargo_test("release", "release", &[("CARGO_PROFILE_RELEASE_LTO", kind)]);
    }
}

/// It needs rustup's nightly toolchain.
#[test]
#[ignore = "trial"]
fn address_sanitizer() {
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let rustc = Command::new("rustup").args(["which", "--toolchain", "nightly", "rustc"]).output();
    let rustc = String::from_utf8(rustc.unwrap().stdout).unwrap();
    let flags = ("RUSTFLAGS", "-Zsanitizer=address");
    let mut cargo = cargo_test(
        "sanitizer",
        "test",
        &[flags, ("RUSTC", rustc.trim()), ("CARGO_BUILD_TARGET", &target)],
    );
    Run::of(cargo.args(["--", "--ignored"])).failed().says(&["LeakSanitizer", "user::leaks"]);
}

/// The harness and the test's own process must each write their counts.
#[test]
#[ignore = "trial"]
fn coverage() {
    let counts_of_a_run = || {
        let counts = tempfile::tempdir().unwrap();
        let pattern = format!("{}/%p.profraw", counts.path().display());
        let flags = ("RUSTFLAGS", "-C instrument-coverage");
        cargo_test("coverage", "test", &[flags, ("LLVM_PROFILE_FILE", &pattern)]);
        counts
    };
    // The first run builds, and build scripts write counts too.
    let (_, counts) = (counts_of_a_run(), counts_of_a_run());
    let files = fs::read_dir(&counts).unwrap();
    assert!(files.filter(|file| file.as_ref().unwrap().metadata().unwrap().len() > 0).count() >= 2);
}
