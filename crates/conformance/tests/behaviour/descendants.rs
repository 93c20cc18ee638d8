//! A descendant that is outside holds the clock for as long as it lives, and the program never sees an orphan.

use crate::prelude::*;
use std::ffi::CString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::ptr::null_mut;

/// Leaves a daemon behind, which makes the file `ready` in `folder` a little later.
fn daemon_script(folder: &Path) -> String {
    let daemon = "exec setsid env -i /bin/sh -c '/bin/sleep 0.2; : >ready'";
    format!("cd '{}'; ({daemon}) <&- >&- 2>&- &", folder.display())
}

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-c", script]).status().unwrap().success());
}

/// Asserts that the daemon that `start` leaves beats a timeout, and that the clock then jumps again.
#[track_caller]
fn beats_a_timeout(start: impl FnOnce(&Path)) {
    let (folder, limit) = (tempfile::tempdir().unwrap(), elapsed() + secs(100));
    start(folder.path());
    while !folder.path().join("ready").exists() {
        assert!(elapsed() < limit, "the daemon lost to a timeout");
        sleep(ms(20));
    }
    sleep(HOUR);
    assert_jumps();
}

fn through_libc(run: impl FnOnce(*const libc::c_char)) {
    beats_a_timeout(|folder| run(CString::new(daemon_script(folder)).unwrap().as_ptr()));
}

#[synctest::test(children = "outside")]
fn a_daemon_of_a_spawned_shell() {
    beats_a_timeout(|folder| shell(&daemon_script(folder)));
}

#[synctest::test(children = "outside")]
fn a_daemon_of_system_and_of_popen() {
    // SAFETY: the strings end in NUL, and the stream is closed once.
    unsafe {
        through_libc(|script| assert_eq!(libc::system(script), 0));
        through_libc(|script| assert_eq!(libc::pclose(libc::popen(script, c"r".as_ptr())), 0));
    }
}

#[synctest::test(children = "outside")]
fn a_daemon_of_wordexp() {
    unsafe extern "C" {
        fn wordexp(words: *const libc::c_char, result: *mut [usize; 3], flags: i32) -> i32;
    }
    beats_a_timeout(|folder| {
        let words = CString::new(format!("`{}`x", daemon_script(folder))).unwrap();
        // SAFETY: the string ends in NUL, and the result is as large as a `wordexp_t`.
        assert_eq!(unsafe { wordexp(words.as_ptr(), &mut [0; 3], 0) }, 0);
    });
}

#[synctest::test(children = "outside")]
fn a_fork_that_calls_daemon() {
    beats_a_timeout(|folder| {
        let path = CString::new(format!("{}/ready", folder.display())).unwrap();
        // SAFETY: the child makes only calls that are safe after a fork.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::daemon(0, 0);
                libc::usleep(200_000);
                libc::_exit(libc::creat(path.as_ptr(), 0o600));
            }
            assert_eq!(libc::waitpid(child, null_mut(), 0), child);
        }
    });
}

#[synctest::test(children = "outside")]
fn daemons_that_each_start_the_next() {
    let link = r#"sleep 0.01; if [ $1 = 0 ]; then : >ready; else sh -c "$0" "$0" $(($1 - 1)) & fi"#;
    beats_a_timeout(|folder| {
        let mut first = Command::new("sh");
        first.args(["-c", link, link, "30"]).current_dir(folder).status().unwrap();
    });
}

fn zombies() -> usize {
    let path = format!("/proc/self/task/{}/children", std::process::id());
    let is_zombie = |child: &&str| {
        std::fs::read_to_string(format!("/proc/{child}/stat")).is_ok_and(|s| s.contains(") Z"))
    };
    std::fs::read_to_string(path).unwrap().split_whitespace().filter(is_zombie).count()
}

static SIGNALS: AtomicU64 = AtomicU64::new(0);

#[synctest::test(children = "outside")]
fn orphans_are_kept_from_the_program_and_reaped() {
    extern "C" fn count(_: i32) {
        SIGNALS.fetch_add(1, SeqCst);
    }
    // SAFETY: the calls take no pointers but null, and the handler only counts.
    unsafe {
        let (gate, mut open_gate) = std::io::pipe().unwrap();
        let script = "exec 3<&0; for i in 1 2 3 4 5; do (read line <&3) & done";
        Command::new("sh").args(["-c", script]).stdin(gate).status().unwrap();
        libc::signal(libc::SIGCHLD, count as *const () as usize);
        assert_eq!(libc::wait(null_mut()), -1);
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ECHILD));
        open_gate.write_all(&[b'\n'; 5]).unwrap();
        sleep(HOUR);
        assert_eq!((SIGNALS.load(SeqCst), zombies()), (0, 0));

        #[expect(clippy::zombie_processes, reason = "`wait` reaps it")]
        let child = Command::new("sh").args(["-c", "(true &); sleep 0.1"]).spawn().unwrap();
        assert_eq!(libc::wait(null_mut()), child.id() as i32);
        sleep(HOUR);
        assert_eq!((SIGNALS.load(SeqCst), zombies()), (1, 0));
    }
}

#[synctest::test(children = "outside")]
fn a_killed_daemon_goes_while_the_program_polls_without_sleeping() {
    // SAFETY: `kill` takes no pointers.
    let send = |daemon, signal| unsafe { libc::kill(daemon, signal) == 0 };
    let is_listed = |daemon| Path::new(&format!("/proc/{daemon}")).exists();
    for exists in [&(|daemon| send(daemon, 0)) as &dyn Fn(i32) -> bool, &is_listed] {
        let said = Command::new("sh").args(["-c", "sleep 600 >&- 2>&- & echo $!"]).output();
        let daemon = String::from_utf8(said.unwrap().stdout).unwrap().trim().parse().unwrap();
        assert!(send(daemon, libc::SIGKILL));
        while exists(daemon) {}
    }
    assert_eq!(zombies(), 0);
}

#[synctest::test(children = "outside")]
fn a_program_that_asks_for_orphans_gets_them() {
    shell("true");
    let mut flag = 1;
    // SAFETY: the flag is an `int`, and the status is not asked for.
    unsafe {
        libc::prctl(libc::PR_GET_CHILD_SUBREAPER, &raw mut flag);
        assert_eq!((flag, libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1)), (0, 0));
        beats_a_timeout(|folder| shell(&daemon_script(folder)));
        assert!(libc::wait(null_mut()) > 0);
    }
}

#[test]
fn in_a_shared_process() {
    Run::of(&mut fixture::command("descendants::beside_other_children")).passed();
}

#[test]
#[ignore = "fixture"]
fn beside_other_children() {
    let cat = || Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    // Its thread has ended, so the kernel lists this child with the orphans.
    let mut others_child = thread::spawn(cat).join().unwrap();
    let (gate, open_gate) = std::io::pipe().unwrap();
    let mut others_daemon = Command::new("sh");
    others_daemon.args(["-c", "exec 3<&0; cat <&3 &"]).stdin(gate);
    thread::spawn(move || synctest::run(|| others_daemon.status())).join().unwrap().unwrap();

    synctest::run(|| beats_a_timeout(|folder| shell(&daemon_script(folder))));
    drop(open_gate);
    assert!(others_child.wait().unwrap().success());
}

#[test]
fn a_child_from_before_the_bubble() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh");
    let mut child =
        command.args(["-c", "sleep 0.2; : >ready"]).current_dir(&folder).spawn().unwrap();
    synctest::run(|| sleep(secs(100)));
    assert!(folder.path().join("ready").exists());
    child.wait().unwrap();
}

#[test]
fn a_daemon_that_outlives_its_bubble_goes_once_it_is_killed() {
    let mut command = Command::new("sh");
    command.args(["-c", "sleep 600 >&- 2>&- & echo $!"]);
    let said = thread::spawn(move || synctest::run(|| command.output())).join().unwrap();
    let daemon = String::from_utf8(said.unwrap().stdout).unwrap().trim().parse().unwrap();
    // SAFETY: `kill` takes no pointers.
    unsafe {
        assert_eq!(libc::kill(daemon, libc::SIGKILL), 0);
        while libc::kill(daemon, 0) == 0 {}
    }
}
