//! Starting child processes and waiting for them.

use crate::handlers::*;
use crate::tools::*;
use std::ffi::CStr;
use std::process::Command;

cases!(
    each_way_to_wait,
    no_children,
    stopping_and_killing,
    interrupted_wait,
    spawning,
    through_the_shell,
    closing_a_shell,
    process_descriptor,
    a_fork_has_one_thread,
    a_fork_starts_threads,
    children_inherit_the_threads_mask,
    ignored_children,
    orphans,
    waiting_for_an_orphan_by_id,
    spawning_for_a_descriptor,
);

unsafe fn exits_soon(code: c_int) -> pid_t {
    forked(|| usleep(20_000) + code)
}

/// A child that lives until the returned descriptor is closed.
unsafe fn lingers() -> (pid_t, c_int) {
    let (input, output) = new_pipe();
    (forked(|| close(output) + get(input, 1) as c_int), output)
}

unsafe fn each_way_to_wait() {
    let (status, info) = (new(), new::<siginfo_t>());
    call!(exits_soon(1) == wait(status), *status);
    call!(exits_soon(2) == waitpid(0, status, 0), *status);
    call!(exits_soon(3) == wait4(-1, status, 0, new()), *status);
    let child = exits_soon(4);
    call!(waitid(P_PID, child as id_t, info, WEXITED | WNOWAIT), (*info).si_status());
    call!(waitid(P_ALL, 0, info, WEXITED), (*info).si_pid() == child);
    expires!(poll(null_mut(), 0, BRIEF_MS));

    let (child, release) = lingers();
    call!(waitpid(child, status, WNOHANG), waitid(P_ALL, 0, info, WEXITED | WNOHANG));
    see!((*info).si_pid());
    woken!(status_of(child), close(release));
}

unsafe fn no_children() {
    call!(wait(null_mut()), waitpid(1, null_mut(), 0), waitid(P_ALL, 0, new(), WEXITED));
    call!(waitpid(-1, null_mut(), 0x1000), waitid(P_ALL, 0, new(), 0));
}

unsafe fn stopping_and_killing() {
    let ((child, _), status) = (lingers(), new());
    woken!(waitpid(child, status, WUNTRACED) == child, kill(child, SIGSTOP));
    see!(*status);
    woken!(waitpid(child, status, WCONTINUED) == child, kill(child, SIGCONT));
    see!(*status);
    woken!(status_of(child), kill(child, SIGTERM));
}

unsafe fn interrupted_wait() {
    let ((child, release), interrupt) = (lingers(), interrupter(0));
    woken!(waitpid(child, null_mut(), 0), interrupt());
    let interrupt = interrupter(SA_RESTART);
    woken!(status_of(child), (interrupt(), settle(), close(release)));
}

unsafe fn spawning() {
    let words = [c"sh", c"-c", c"sleep 0.02; exit 5"].map(|word| word.as_ptr().cast_mut());
    let (arguments, child) = ([words[0], words[1], words[2], null_mut()], new());
    let environment = [null_mut()];
    for (spawn, program) in [(posix_spawn as _, c"/bin/sh"), (posix_spawnp as _, c"sh")] {
        let spawn: unsafe extern "C" fn(_, _, _, _, _, _) -> c_int = spawn;
        let run = |program: &CStr| {
            spawn(child, program.as_ptr(), null(), null(), arguments.as_ptr(), environment.as_ptr())
        };
        call!(run(program), status_of(*child), run(c"./missing"));
    }
    see!(Command::new("./missing").status().unwrap_err().kind());
    expires!(poll(null_mut(), 0, BRIEF_MS));
}

unsafe fn through_the_shell() {
    call!(system(c"sleep 0.02; exit 3".as_ptr()), system(null()));
    let (stream, line) = (popen(c"sleep 0.02; echo text".as_ptr(), c"r".as_ptr()), bytes(16));
    see!(CStr::from_ptr(fgets(line.cast(), 16, stream)), pclose(stream));

    // The other threads run while the shell does.
    mkfifo(c"fifo".as_ptr(), 0o600);
    woken!(system(c"read code < fifo; exit $code".as_ptr()), std::fs::write("fifo", "4\n"));
}

unsafe fn closing_a_shell() {
    mkfifo(c"fifo".as_ptr(), 0o600);
    let stream = popen(c"read code < fifo; exit $code".as_ptr(), c"w".as_ptr());
    woken!(pclose(stream), std::fs::write("fifo", "6\n"));
}

unsafe fn process_descriptor() {
    let ((child, release), info) = (lingers(), new::<siginfo_t>());
    let fd = syscall(SYS_pidfd_open, child, 0) as c_int;
    woken!(await_events(fd, POLLIN), close(release));
    call!(waitid(P_PIDFD, fd as id_t, info, WEXITED), (*info).si_code);
}

unsafe fn a_fork_has_one_thread() {
    let ((input, output), (gate, open_gate)) = (new_pipe(), new_pipe());
    let writer = blocked(|| (get(gate, 1), put(output, 1)));
    alarm(3600);
    put(open_gate, 1);
    let child = forked(|| usleep(20_000) + alarm(0) as c_int + c_int::from(gettid() != getpid()));
    see!(status_of(child), writer.join().unwrap(), get(input, 9));
}

unsafe fn a_fork_starts_threads() {
    see!(elsewhere(|| 1), status_of(forked(|| elsewhere(|| usleep(1000) + 6))));
    see!(elsewhere(|| status_of(forked(|| raise(SIGTERM)))));
}

unsafe fn children_inherit_the_threads_mask() {
    mask(SIG_SETMASK, &[SIGUSR2]);
    signal(SIGHUP, SIG_IGN);
    see!(status_of(forked(|| c_int::from(is_masked(SIGUSR2)) + 2 * is_masked(SIGUSR1) as c_int)));
    let words = [c"grep", c"-E", c"^Sig(Blk|Ign)", c"/proc/self/status"].map(CStr::as_ptr);
    let arguments = [words[0], words[1], words[2], words[3], null()];
    let ((input, output), text) = (new_pipe(), bytes(100));
    see!(status_of(forked(|| dup2(output, 1) + execvp(words[0], arguments.as_ptr()))));
    read(input, text, 99);
    see!(CStr::from_ptr(text.cast()));
}

/// With `SIGCHLD` ignored, a child leaves nothing to wait for.
unsafe fn ignored_children() {
    signal(SIGCHLD, SIG_IGN);
    exits_soon(0);
    call!(wait(null_mut()));
    expires!(poll(null_mut(), 0, BRIEF_MS));
}

/// A grandchild whose parent has exited is none of this process's business.
unsafe fn orphans() {
    let ((input, release), info) = (new_pipe(), new::<siginfo_t>());
    let child = forked(|| c_int::from(forked(|| close(release) + get(input, 1) as c_int) < 0));
    call!(wait(null_mut()) == child, wait(null_mut()), waitpid(0, null_mut(), WNOHANG));
    call!(waitid(P_ALL, 0, info, WEXITED), waitid(P_PGID, 0, info, WEXITED | WNOHANG));
    let (child, other_release) = lingers();
    close(release);
    call!(waitid(P_ALL, 0, info, WEXITED | WNOHANG), (*info).si_pid());
    woken!(wait(null_mut()) == child, close(other_release));
}

unsafe fn waiting_for_an_orphan_by_id() {
    let ((input, release), (report, output)) = (new_pipe(), new_pipe());
    let (orphan, info) = (new::<pid_t>(), new::<siginfo_t>());
    status_of(forked(|| {
        *orphan = forked(|| close(release) + get(input, 1) as c_int);
        write(output, orphan.cast(), 4) as c_int
    }));
    call!(read(report, orphan.cast(), 4), waitpid(*orphan, null_mut(), WNOHANG));
    call!(waitpid(*orphan, null_mut(), 0), waitid(P_PID, *orphan as id_t, info, WEXITED));
    close(release);
}

unsafe fn spawning_for_a_descriptor() {
    unsafe extern "C" {
        #[link_name = "pidfd_spawnp"]
        fn spawn(
            fd: *mut c_int,
            name: *const c_char,
            _: usize,
            _: usize,
            _: usize,
            _: usize,
        ) -> c_int;
    }
    let (arguments, fd, info) = ([c"false".as_ptr(), null()], new(), new::<siginfo_t>());
    let (list, environment) = (arguments.as_ptr() as usize, arguments[1..].as_ptr() as usize);
    call!(spawn(fd, c"./missing".as_ptr(), 0, 0, list, environment));
    assert_eq!(spawn(fd, arguments[0], 0, 0, list, environment), 0);
    call!(waitid(P_PIDFD, *fd as id_t, info, WEXITED), (*info).si_code, (*info).si_status());
}
