//! The bubble's own network under `synctest run`.

use crate::support::*;

#[test]
fn connections_and_listeners_go_on_through_an_exec_of_the_first_process() {
    let folder = folder();
    let program = compile(&folder, "connections.c", &[]);
    for latency in ["--latency=0s", "--latency=10ms..20ms"] {
        let seen = synctest_run(&[latency, &program, "exec"]).seen().exits(0);
        assert_eq!((&*seen.out, &*seen.err), ("3000000 bytes\n5 bytes\n2 hours\n", ""));
    }
}

#[test]
fn what_is_on_its_way_when_the_first_process_exits_still_arrives() {
    let folder = folder();
    let program = compile(&folder, "connections.c", &[]);
    let seen = synctest_run(&["--latency=10ms", &program, "exit"]).seen().exits(0);
    assert_eq!(seen.out, "3000000 bytes\n");
}

#[test]
fn the_command_that_repeats_a_run_has_its_latency() {
    let seen = synctest_run(&["--latency", "0ms..80ms", "--schedules=2", "false"]).seen().exits(1);
    seen.says(&["To repeat this run:", "0ms..80ms"]);
}
