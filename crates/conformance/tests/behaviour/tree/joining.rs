//! Every way to start a process leads into the bubble, unless its program cannot join.

use super::*;
use std::os::unix::process::CommandExt;
use std::ptr::{null, null_mut};

const DATE: &str = "date -u +%FT%T";

#[synctest::test(start = "2020-02-28T23:30:00Z")]
fn a_script_has_the_clock_and_the_calendar() {
    let dates = takes(HOUR, || run(&format!("{DATE}; sleep 3600; env -i setsid -w {DATE}")));
    assert_eq!(dates, "2020-02-28T23:30:00\n2020-02-29T00:30:00");
}

#[synctest::test]
fn a_child_sees_nothing_of_ours_in_its_environment() {
    assert_eq!(output(Command::new("/usr/bin/env").env_clear().env("A", "b")), "A=b");
    let preloads = output(Command::new("/usr/bin/env").env_clear().env("LD_PRELOAD", "libm.so.6"));
    assert_eq!(preloads, "LD_PRELOAD=libm.so.6");
}

#[synctest::test]
fn each_kind_of_fork() {
    unsafe extern "C" {
        fn _Fork() -> i32;
    }
    // SAFETY: each child only sleeps and exits.
    let forks: [fn() -> i32; 3] = unsafe {
        [
            || libc::fork(),
            || _Fork(),
            || libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) as i32,
        ]
    };
    for fork in forks {
        let child = fork();
        if child == 0 {
            sleep(HOUR);
            // SAFETY: takes no pointers.
            unsafe { libc::_exit(0) };
        }
        takes(HOUR, || join(child));
    }
}

#[synctest::test]
fn a_forked_child_has_threads_of_its_own() {
    let _parents = after(HOUR, || ());
    takes(HOUR * 3, || join(fork(|| after(HOUR * 3, || ()).join().unwrap())));
}

#[synctest::test]
fn system_and_popen() {
    // SAFETY: the strings end in NUL, the buffer is as long as stated, and the stream is closed once.
    unsafe {
        assert_eq!(takes(HOUR, || libc::system(c"sleep 3600; exit 3".as_ptr())), 3 << 8);
        assert_ne!(libc::system(null()), 0);
        let (stream, mut line) =
            (libc::popen(c"sleep 3600; echo a; exit 4".as_ptr(), c"r".as_ptr()), [0; 8]);
        takes(HOUR, || libc::fgets(line.as_mut_ptr(), 8, stream));
        assert_eq!(
            (std::ffi::CStr::from_ptr(line.as_ptr()), libc::pclose(stream)),
            (c"a\n", 4 << 8)
        );
    }
}

#[synctest::test]
fn a_program_that_closes_or_replaces_every_descriptor() {
    let replace = "for n in $(seq 40 70); do eval \"exec $n>/dev/null\"; done; sleep 3600; true";
    takes(HOUR, || run(replace));
    let mut sleeper = Command::new("sleep");
    // SAFETY: the call is safe after a fork.
    unsafe { sleeper.arg("3600").pre_exec(|| Ok(_ = libc::close_range(3, u32::MAX, 0))) };
    takes(HOUR, || output(&mut sleeper));
}

#[synctest::test]
fn file_actions_that_close_or_replace_every_descriptor() {
    unsafe extern "C" {
        fn posix_spawn_file_actions_addclosefrom_np(
            actions: *mut libc::posix_spawn_file_actions_t,
            fd: i32,
        ) -> i32;
    }
    let (words, mut child) = ([c"sleep".as_ptr(), c"3600".as_ptr(), null()], 0);
    // SAFETY: the actions are plain data, and both lists end in null.
    unsafe {
        let mut actions = std::mem::zeroed();
        (45..55).for_each(|fd| _ = libc::posix_spawn_file_actions_adddup2(&mut actions, 2, fd));
        posix_spawn_file_actions_addclosefrom_np(&mut actions, 3);
        let (words, environment) = (words.as_ptr().cast(), [null_mut()]);
        assert_eq!(
            libc::posix_spawnp(
                &mut child,
                c"sleep".as_ptr(),
                &actions,
                null(),
                words,
                environment.as_ptr()
            ),
            0
        );
    }
    takes(HOUR, || join(child));
}

#[synctest::test]
fn an_alarm_lasts_across_an_exec() {
    let child = fork(|| {
        // SAFETY: takes no pointers.
        unsafe { libc::alarm(3600) };
        panic!("{}", Command::new("sleep").arg("7200").exec());
    });
    assert_eq!(takes(HOUR, || status_of(child, 0)), libc::SIGALRM);
}

#[synctest::test]
fn a_child_of_another_user() {
    // SAFETY: takes no arguments.
    let (user, group) = match unsafe { (libc::geteuid(), libc::getegid()) } {
        (0, _) => (65_534, 65_534),
        own => own,
    };
    let mut script = shell("sleep 3600; date -u +%Y");
    assert_eq!(takes(HOUR, || output(script.current_dir("/").uid(user).gid(group))), "2000");
}

#[synctest::test]
fn a_child_may_step_the_calendar_for_all() {
    join(fork(|| synctest::set_system_time(UNIX_EPOCH + HOUR)));
    assert_eq!((SystemTime::now(), run("date +%s")), (UNIX_EPOCH + HOUR, "3600".into()));
}

#[synctest::test]
fn a_program_that_is_not_there_changes_nothing() {
    assert_eq!(Command::new("no-such-program").spawn().unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(run("no-such-program 2>&- || echo $?"), "127");
    assert_jumps();
}

const STATIC: &str = r#"
    #include <stdio.h>
    #include <stdlib.h>
    #include <time.h>
    #include <unistd.h>
    int main(int count, char **words) {
        if (count > 1 && fork()) return 0;
        usleep(200000);
        printf("%d %d", time(0) > 1600000000, getenv("LD_PRELOAD") != 0);
    }"#;

#[synctest::test]
fn a_static_program_and_its_orphan_are_outside() {
    let folder = tempfile::tempdir().unwrap();
    let program = compile(folder.path(), STATIC, &["-static"]);
    let through_shell = |suffix| shell(&format!("'{program}' {suffix}"));
    for mut command in [Command::new(&program), through_shell(""), through_shell("orphan; true")] {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        let (began, mut said) = (elapsed(), String::new());
        let mut child = command.stdout(std::os::fd::OwnedFd::from(theirs)).spawn().unwrap();
        drop(command);
        ours.set_read_timeout(Some(secs(100))).unwrap();
        (&ours).read_to_string(&mut said).unwrap();
        assert!(child.wait().unwrap().success() && elapsed() > began);
        assert_eq!(said, "1 0");
        sleep(HOUR);
        assert_jumps();
    }
}

/// Reads what is written to the other end of `ours`. A jump would end the read with an error.
fn read_in_time(mut ours: std::os::unix::net::UnixStream) -> u8 {
    let mut byte = [0];
    ours.set_read_timeout(Some(secs(100))).unwrap();
    ours.read_exact(&mut byte).unwrap();
    byte[0]
}

#[synctest::test]
fn an_orphan_is_found_whenever_it_moves_to_an_ancestor() {
    const LATE_ORPHAN: &str = r#"
        #include <stdlib.h>
        #include <unistd.h>
        int main(int count, char **words) {
            if (atoi(words[1])) usleep(atoi(words[1]));
            if (fork()) return 0;
            usleep(5000);
            write(1, "x", 1);
        }"#;
    let folder = tempfile::tempdir().unwrap();
    let program = compile(folder.path(), LATE_ORPHAN, &["-static"]);
    for microseconds in (0..500).step_by(5) {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        let mut child = shell(&format!("('{program}' {microseconds}; true); true"))
            .stdout(std::os::fd::OwnedFd::from(theirs))
            .spawn()
            .unwrap();
        assert_eq!(read_in_time(ours), b'x');
        assert!(child.wait().unwrap().success());
    }
}

#[synctest::test]
fn the_child_of_a_stopped_process_holds_the_clock_until_it_ends() {
    let folder = tempfile::tempdir().unwrap();
    let program = compile(folder.path(), STATIC, &["-static"]);
    let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    let parent = fork(|| {
        let output = std::os::fd::OwnedFd::from(theirs);
        let mut child = Command::new(&program).stdout(output).spawn().unwrap();
        kill(std::process::id() as i32, libc::SIGSTOP);
        assert!(child.wait().unwrap().success());
    });
    assert!(libc::WIFSTOPPED(status_of(parent, libc::WUNTRACED)));
    assert_eq!(read_in_time(ours), b'1');
    sleep(HOUR);
    assert_jumps();
    kill(parent, libc::SIGCONT);
    join(parent);
}

#[synctest::test(children = "outside")]
fn children_may_be_left_outside() {
    assert_ne!(run("date -u +%Y"), "2000");
}

#[test]
fn under_run_children_are_outside() {
    assert_ne!(synctest::run(|| run("date -u +%Y")), "2000");
}

#[synctest::test]
fn a_loop_of_processes_reaches_a_deadline() {
    let (folder, began) = (tempfile::tempdir().unwrap(), elapsed());
    let flag = folder.path().join("flag");
    let raised = flag.clone();
    let ((mut there, mut back), count) =
        (std::os::unix::net::UnixStream::pair().unwrap(), counter());
    let echo = fork(|| {
        while back.read(&mut [0]).unwrap() == 1
            && count.load(SeqCst) == 0
            && back.write(b"x").is_ok()
        {}
    });
    after(ms(10), move || std::fs::write(raised, "").unwrap());
    while !flag.exists() {
        there.write_all(b"x").and_then(|()| there.read_exact(&mut [0])).unwrap();
    }
    count.store(1, SeqCst);
    there.write_all(b"x").unwrap();
    join(echo);
    assert!(elapsed() - began >= ms(10));
}
