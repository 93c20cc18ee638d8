//! Children and daemons under `synctest run`.

use crate::support::*;

#[test]
fn a_daemon_holds_the_clock_across_an_exec_and_stays_out_of_sight() {
    let folder = folder();
    let program = compile(&folder, "daemon_across_exec.c", &[]);
    synctest_run(&[&program]).current_dir(&folder).seen().exits(0);
}

#[test]
fn blocked_signals_are_neither_lost_nor_made_up() {
    let folder = folder();
    let program = compile(&folder, "blocked_signals.c", &[]);
    for case in ["orphans", "merged", "flood", "exec"] {
        synctest_run(&[&program, case]).seen().exits(0);
    }
}

#[test]
fn a_script_and_its_children_are_on_virtual_time_through_an_exec() {
    let script = "(sleep 7200; date -u +%H) & sleep 3600; exec sh -c 'sleep 7200; date -u +%H'";
    let seen = synctest_run(&["--start=2020-01-01", "sh", "-c", script]).seen().exits(0);
    assert_eq!(seen.out, "02\n03\n");
}

#[test]
fn a_child_that_computes_loses_to_its_timeout() {
    let script = "timeout 0.2 awk 'BEGIN { while (1) i++ }'; echo $?";
    assert_eq!(synctest_run(&["sh", "-c", script]).seen().exits(0).out, "124\n");
}

#[test]
fn processes_that_compute_at_the_same_time_keep_the_exact_allowance() {
    let folder = folder();
    let program = compile(&folder, "computing_together.c", &[]);
    synctest_run(&["--clock=exact", &program]).seen().exits(0);
}

#[test]
fn a_child_that_is_interrupted_in_its_exec_still_joins() {
    let folder = folder();
    synctest_run(&["--timeout=1m", &compile(&folder, "slow_exec.c", &[])]).seen().exits(0);
}

#[test]
fn a_fifo_keeps_the_words_of_a_writer_whose_exit_interrupts_the_open() {
    let (folder, script) =
        (folder(), "mkfifo f; (sleep 60; echo hello >f) & read word <f; echo $word");
    let seen = synctest_run(&["--timeout=1m", "bash", "-c", script]).current_dir(&folder).seen();
    assert_eq!(seen.exits(0).out, "hello\n");
}
