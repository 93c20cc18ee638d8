//! Async tasks in a program that does not link synctest.

use crate::support::*;
use std::process::Command;

#[test]
fn a_deadlock_names_the_awaits_however_the_program_was_built() {
    let source = fixture("stuck_task.rs");
    let text = std::fs::read_to_string(&source).unwrap();
    let line = |part| 1 + text.lines().position(|line| line.contains(part)).unwrap();
    let inner = format!("stuck_task.rs:{}, in ", line("    .await"));
    let outer = format!("stuck_task.rs:{}, in ", line("listen(&mut bell)"));
    for flag in ["-Cdebuginfo=2", "-Cdebuginfo=line-tables-only", "-Csymbol-mangling-version=v0"] {
        let folder = folder();
        let program = folder.path().join("program");
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "-Cdebuginfo=2", flag, "-o"]).arg(&program).arg(&source);
        rustc.seen().exits(0);
        let seen = command("synctest").arg("run").arg(program).seen();
        seen.exits(101).says(&["Tasks:\n  task #0 waits (since", &inner, &outer]);
    }
}
