//! What the commands will not do, and what they say about themselves.

use crate::support::*;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

/// Checks the refusal of `program` itself, after an exec, and as a script's interpreter.
fn assert_refused(program: &str, reason: &str) {
    let script = format!("{program}.sh");
    // A shell writes it: a thread that forked while it was open here would make it busy.
    let write = "echo \"#!$0\" > $1; chmod +x $1";
    command("sh").args(["-c", write, program, &script]).seen().exits(0);
    for arguments in [&[program][..], &["env", program], &[&script]] {
        synctest_run(arguments).seen().exits(126).says(&[program, reason]).never_says("order");
    }
}

#[test]
fn a_static_program_is_refused() {
    assert_refused(&compile(&folder(), "threads.c", &["-static"]), "statically linked");
}

#[test]
fn a_setuid_program_is_refused() {
    let folder = folder();
    let program = compile(&folder, "threads.c", &[]);
    fs::set_permissions(&program, Permissions::from_mode(0o4755)).unwrap();
    assert_refused(&program, "setuid");
}

#[test]
fn a_go_program_is_refused() {
    let folder = folder();
    let section = folder.path().join("go.c");
    fs::write(&section, "__attribute__((section(\".go.buildinfo\"))) char info[32] = {1};")
        .unwrap();
    assert_refused(&compile(&folder, "threads.c", &[section.to_str().unwrap()]), "Go program");
}

#[test]
fn a_program_with_a_sanitizer_is_refused() {
    for (symbol, name) in [
        ("__asan_init", "AddressSanitizer"),
        ("__tsan_init", "ThreadSanitizer"),
        ("__lsan_is_turned_off", "LeakSanitizer"),
    ] {
        let folder = folder();
        let runtime = folder.path().join("runtime.c");
        fs::write(&runtime, format!("void {symbol}(void) {{}}")).unwrap();
        let program = compile(&folder, "threads.c", &["-rdynamic", runtime.to_str().unwrap()]);
        assert_refused(&program, name);
    }
}

#[test]
fn a_missing_program_is_refused() {
    synctest_run(&["no-such-program"]).seen().exits(127).says(&["no-such-program", "PATH"]);
    synctest_run(&["/no/such"]).seen().exits(127).says(&["/no/such", "no such file"]);
    synctest_run(&["/"]).seen().exits(126).says(&["not an executable file"]);
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    synctest_run(&["--time-limit", "soon", "true"]).seen().exits(2).says(&["--time-limit", "soon"]);
    command(CARGO_SYNCTEST).args(["synctest", "--seed=x7"]).seen().exits(2).says(&["--seed", "x7"]);
    let seen = synctest_run(&["true"]).env("SYNCTEST_CLOCK", "fast").seen();
    seen.exits(125).says(&["SYNCTEST_CLOCK", "fast"]);
}

#[test]
fn a_timeline_that_cannot_be_written_fails_the_run() {
    let seen = synctest_run(&["--trace", "/dev/null/t.json", "true"]).seen();
    seen.exits(126).says(&["cannot write", "/dev/null/t.json"]);
}

#[test]
fn help_has_examples_and_every_option() {
    for (program, action) in [(SYNCTEST, "run"), (CARGO_SYNCTEST, "synctest")] {
        let flags = synctest_options::Options::NAMES.map(|name| name.replace('_', "-"));
        let help = command(program).args([action, "--help"]).seen().exits(0).says(&["Examples:"]);
        flags.iter().for_each(|flag| assert!(help.out.contains(&format!("--{flag}")), "{flag}"));
        command(program).arg("--version").seen().exits(0).says(&[env!("CARGO_PKG_VERSION")]);
    }
}
