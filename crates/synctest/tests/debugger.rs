//! Under a debugger, the body runs in the process that is being debugged.
mod support;

use support::*;

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn an_hour_later() {
    assert_eq!(synctest::elapsed(), HOUR);
}

#[synctest::test]
#[ignore = "fixture"]
fn sleeps_and_calls() {
    std::thread::sleep(HOUR);
    an_hour_later();
}

#[test]
fn a_breakpoint_in_the_body_hits() {
    if installed("gdb") {
        let mut gdb = command("gdb");
        gdb.args(["-batch", "-nx", "-iex", "set debuginfod enabled off"]);
        gdb.args(["-ex", "break an_hour_later", "-ex", "run", "-ex", "continue", "--args"]);
        gdb.arg(std::env::current_exe().unwrap()).arg("--ignored");
        see(&mut gdb).has("hit Breakpoint 1").has("1 passed");
    }
}
