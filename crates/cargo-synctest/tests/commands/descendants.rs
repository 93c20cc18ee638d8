//! Daemons under `synctest run`.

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
