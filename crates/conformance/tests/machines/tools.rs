//! A debugger and a memory checker. Each needs its tool on the `PATH`.

use synctest_conformance::fixture::{self, Run};

fn under(tool: &str, options: &[&str]) -> Run {
    let mut command = fixture::bounded(tool);
    command.args(options).arg(std::env::current_exe().unwrap());
    Run::of(command.args(fixture::arguments("fixtures::ordinary")))
}

#[test]
#[ignore = "trial"]
fn gdb_stops_at_a_breakpoint_and_shows_the_stack() {
    let script = ["break machines::fixtures::landmark", "run", "backtrace", "continue"];
    let options = script.map(|line| ["-ex", line]);
    let run = under("gdb", &[&["-nx", "-batch"], options.as_flattened(), &["--args"]].concat());
    run.passed().says(&["Breakpoint 1, machines::fixtures::landmark", "#1 ", "exited normally"]);
}

#[test]
#[ignore = "trial"]
fn valgrind_finds_no_error() {
    under("valgrind", &["--quiet", "--trace-children=yes", "--error-exitcode=9"]).passed();
}
