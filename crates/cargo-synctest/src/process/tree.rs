//! A process's descendants, as /proc shows them.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;
use std::time::Duration;

/// Linux counts CPU time in hundredths of a second on x86-64 and aarch64 (`USER_HZ`).
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
struct Process {
    pid: Pid,
    parent: Pid,
    is_zombie: bool,
    /// Its own, and that of the children that it has waited for.
    ticks: u32,
}

impl Process {
    /// The fields are in proc_pid_stat(5). The second is a name that may hold any character.
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        Some(Self {
            pid: Pid::from_raw(pid),
            parent: Pid::from_raw(fields.get(1)?.parse().ok()?),
            is_zombie: fields[0] == "Z",
            ticks: fields.get(11..15)?.iter().filter_map(|field| field.parse::<u32>().ok()).sum(),
        })
    }
}

/// `root`, and then its descendants.
fn family(root: Pid) -> Vec<Process> {
    let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all =
        folders.filter_map(|folder| Process::read(folder.file_name().to_str()?.parse().ok()?));
    let (mut family, mut others): (Vec<_>, Vec<_>) = all.partition(|process| process.pid == root);
    let mut next = 0;
    while let Some(&Process { pid, .. }) = family.get(next) {
        family.extend(others.extract_if(.., |process| process.parent == pid));
        next += 1;
    }
    family
}

/// Kills the descendants of `root`, and says whether there were any.
fn kill_descendants(root: Pid) -> bool {
    let living = family(root).into_iter().skip(1).filter(|process| !process.is_zombie);
    living.filter(|process| kill(process.pid, Signal::SIGKILL).is_ok()).count() > 0
}

/// Kills this process's descendants, and those that they start meanwhile.
pub fn kill_all() {
    while kill_descendants(Pid::this()) {}
}

/// Kills `root` and its descendants. It is stopped first, so that it sees none of them die.
pub fn kill_family(root: Pid) {
    let _ = kill(root, Signal::SIGSTOP);
    kill_descendants(root);
    let _ = kill(root, Signal::SIGKILL);
}

/// The CPU time that `root` and its descendants have used.
pub fn cpu_time(root: Pid) -> Duration {
    family(root).iter().map(|process| TICK * process.ticks).sum()
}
