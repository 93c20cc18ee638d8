//! Daemons under `synctest run`.

use crate::support::*;

#[test]
fn a_daemon_holds_the_clock_across_an_exec_and_stays_out_of_sight() {
    let folder = folder();
    let program = compile(&folder, "daemon_across_exec.c", &[]);
    synctest_run(&[&program]).current_dir(&folder).seen().exits(0);
}
