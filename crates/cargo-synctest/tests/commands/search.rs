//! Searches of programs that were not built with synctest.

use crate::support::*;

#[test]
fn a_search_switches_at_cs_atomics_and_locks_and_names_the_line() {
    let folder = folder();
    let program = compile(&folder, "races.c", &["-g"]);
    for (kind, line) in
        [("atomic", 22), ("mutex", 23), ("rwlock", 24), ("mtx", 25), ("semaphore", 26)]
    {
        synctest_run(&[&program, kind]).seen().exits(0);
        let found = synctest_run(&["--schedules=500", &program, kind]).seen().exits(1);
        let found = found.says(&["needs 1 switch", &format!("races.c:{line}"), "count 1"]);
        found.repeat().seen().exits(1).says(&["count 1"]);
    }
    let nothing = synctest_run(&["--schedules=30", &program, "nothing"]).seen().exits(0);
    nothing.never_says("the search");
}

#[test]
fn a_race_in_a_child_is_found_and_shrunk() {
    let folder = folder();
    let program = compile(&folder, "races.c", &["-g", "-O2"]);
    let search = |kind| {
        synctest_run(&["--schedules=100", "sh", "-c", r#""$0" "$1" || exit 1"#, &program, kind])
            .seen()
    };
    let found = search("atomic").exits(1).says(&["needs 1 switch", "races.c:22"]);
    found.repeat().seen().exits(1).says(&["count 1"]);
    search("nothing").exits(0).never_says("the search");
}

#[test]
fn a_program_with_one_thread_gets_a_notice() {
    synctest_run(&["--schedules=5", "sleep", "1d"]).seen().exits(0).says(&["no choice to make"]);
}
