//! What needs no missing feature works, and what needs one fails and names it.

use crate::seccomp::Denial;
use std::fs::{self, Permissions};
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::process::Command;
use synctest_conformance::fixture::{self, Run};

const PR_SET_SYSCALL_USER_DISPATCH: u32 = 59;

const NO_DISPATCH: Denial = no_prctl(PR_SET_SYSCALL_USER_DISPATCH);
const NO_PERSONALITY: Denial =
    Denial { call: libc::SYS_personality, first: None, errno: libc::EPERM };

const fn no_prctl(option: u32) -> Denial {
    Denial { call: libc::SYS_prctl, first: Some(option), errno: libc::EINVAL }
}

fn without(denials: &[Denial], name: &str) -> Command {
    let mut command = fixture::command(name);
    denials.iter().for_each(|denial| denial.impose_on(&mut command));
    command
}

/// Asserts that the fixtures which need no optional feature pass when run by `command`.
fn basics_work(command: impl Fn(&str) -> Command) {
    for name in ["fixtures::ordinary", "fixtures::search"] {
        Run::of(&mut command(name)).passed();
    }
}

#[test]
fn without_syscall_user_dispatch() {
    basics_work(|name| without(&[NO_DISPATCH], name));
    let run = Run::of(&mut without(&[NO_DISPATCH], "fixtures::inline_calls"));
    match cfg!(target_arch = "aarch64") {
        true => run.passed(),
        false => run.failed().says(&["syscall user dispatch"]),
    };
}

#[test]
fn without_personality() {
    basics_work(|name| without(&[NO_PERSONALITY], name));
}

#[test]
fn without_a_temporary_folder() {
    basics_work(|name| {
        let mut command = fixture::command(name);
        command.env("TMPDIR", "/dev/null/none");
        command
    });
}

#[test]
fn without_root() {
    const NOBODY: u32 = 65534;
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("tests");
    // A copy made in this process could still be open in another test's child when it is run.
    let copied = Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&copy).status();
    assert!(copied.unwrap().success());
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let command = |name: &str| {
        let mut command = fixture::bounded(&copy);
        command.args(fixture::arguments(name)).current_dir(&folder);
        // SAFETY: `geteuid` has no preconditions.
        if unsafe { libc::geteuid() } == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    basics_work(command);
    Run::of(&mut command("fixtures::inline_calls")).passed();
}

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use super::*;

    const ARCH_SET_CPUID: u32 = 0x1012;
    const NO_COUNTER_TRAP: Denial = no_prctl(libc::PR_SET_TSC as u32);
    const NO_CPUID_FAULTING: Denial =
        Denial { call: libc::SYS_arch_prctl, first: Some(ARCH_SET_CPUID), errno: libc::ENODEV };

    #[test]
    fn without_cpuid_faulting() {
        basics_work(|name| without(&[NO_CPUID_FAULTING], name));
        Run::of(&mut without(&[NO_CPUID_FAULTING], "fixtures::cpu_counter")).passed();
    }

    #[test]
    fn without_a_way_to_catch_the_counter() {
        let denials = [NO_COUNTER_TRAP, NO_CPUID_FAULTING];
        basics_work(|name| without(&denials, name));
        Run::of(&mut without(&denials, "fixtures::cpu_counter")).says(&["counter", "PR_SET_TSC"]);
    }

    #[test]
    fn without_wrfsbase() {
        basics_work(|name| {
            let mut command = fixture::command(name);
            command.env("LD_PRELOAD", concat!(env!("OUT_DIR"), "/no_hwcap2.so"));
            command
        });
    }
}
