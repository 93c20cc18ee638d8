//! A process that is killed, stopped or left behind takes nothing with it.

use super::*;
use libc::{SIGCONT, SIGKILL, SIGSTOP};
use std::io::BufRead;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

#[synctest::test]
fn a_crash_is_seen_at_once() {
    let child = fork(|| {
        sleep(HOUR);
        // SAFETY: the first call takes a structure that outlives it, and the write is meant to fault.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            std::ptr::dangling_mut::<u8>().write_volatile(0);
        }
    });
    let _timeout = after(HOUR * 2, || ());
    assert_eq!(libc::WTERMSIG(takes(HOUR, || status_of(child, 0))), libc::SIGSEGV);
}

#[synctest::test]
fn a_stopped_process_holds_no_clock_and_catches_up() {
    let child = fork(|| sleep(HOUR));
    synctest::wait();
    kill(child, SIGSTOP);
    assert!(libc::WIFSTOPPED(takes(NO_TIME, || status_of(child, libc::WUNTRACED))));
    takes(HOUR * 2, || sleep(HOUR * 2));
    kill(child, SIGCONT);
    takes(NO_TIME, || join(child));
}

#[synctest::test]
#[ignore = "fixture"]
fn stops_clients_of_the_outside() {
    for stops_itself in [false, true] {
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        let client = fork(|| {
            let mut server = UnixStream::connect(std::env::var("SERVER").unwrap()).unwrap();
            server.write_all(b"?").unwrap();
            let reader = std::thread::spawn(move || server.read_exact(&mut [0]).unwrap());
            std::thread::yield_now();
            theirs.write_all(b"x").unwrap();
            if stops_itself {
                kill(std::process::id() as i32, SIGSTOP);
            }
            reader.join().unwrap();
        });
        ours.read_exact(&mut [0]).unwrap();
        if !stops_itself {
            kill(client, SIGSTOP);
        }
        assert!(libc::WIFSTOPPED(status_of(client, libc::WUNTRACED)));
        sleep(ms(500));
        kill(client, SIGKILL);
        assert_eq!(libc::WTERMSIG(status_of(client, 0)), SIGKILL);
        assert_jumps();
    }
}

#[test]
fn the_outside_has_real_time_to_answer_a_stopped_process() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("server");
    let (_server, began) = (std::os::unix::net::UnixListener::bind(&path).unwrap(), Instant::now());
    Run::of(fixture::command("tree::fates::stops_clients_of_the_outside").env("SERVER", path))
        .passed();
    assert!(began.elapsed() >= ms(900), "{:?}", began.elapsed());
}

#[synctest::test]
fn the_first_process_may_be_stopped() {
    takes(HOUR, || run("kill -STOP $PPID; sleep 3600; kill -CONT $PPID"));
}

/// Workers echo, sleep and start others, while the test kills and stops them at random.
fn chaos() {
    let mut random = fastrand::Rng::with_seed(std::hash::BuildHasher::hash_one(
        &std::hash::RandomState::new(),
        0,
    ));
    let worker = || {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let child = fork(move || {
            let mut request = [0];
            while theirs.read_exact(&mut request).is_ok() {
                match request[0] % 3 {
                    0 => sleep(secs(1)),
                    1 => join(fork(|| sleep(secs(1)))),
                    _ => _ = run("sleep 1 | cat"),
                }
                theirs.write_all(&request).unwrap();
            }
        });
        (child, ours)
    };
    let mut workers: Vec<_> = (0..3).map(|_| worker()).collect();
    for _ in 0..10 {
        workers.iter_mut().for_each(|(_, stream)| stream.write_all(&[random.u8(..)]).unwrap());
        let (began, (victim, _stream)) = (elapsed(), workers.swap_remove(random.usize(..3)));
        sleep(ms(random.u64(..3) * 500));
        for _ in 0..random.u8(..3) {
            kill(victim, [SIGSTOP, SIGCONT][random.usize(..2)]);
            thread::yield_now();
        }
        kill(victim, SIGKILL);
        assert_eq!(status_of(victim, 0), SIGKILL);
        workers.iter_mut().for_each(|(_, stream)| stream.read_exact(&mut [0]).unwrap());
        assert_eq!(elapsed() - began, secs(1));
        workers.push(worker());
    }
    workers.iter().for_each(|&(worker, _)| kill(worker, SIGKILL));
    assert_jumps();
}

#[synctest::test(schedules = 8)]
fn random_kills_from_inside() {
    chaos();
}

/// Prints its id and those of its workers, and then passes tokens through all that live until its input
/// ends. Each worker takes a second over a token.
#[synctest::test(time_limit = "100y")]
#[ignore = "fixture"]
fn tokens() {
    let start = |_| {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let child = fork(move || {
            theirs.set_read_timeout(Some(secs(10))).unwrap();
            while theirs.read_exact(&mut [0]).is_ok() && {
                sleep(secs(1));
                theirs.write_all(b"x").is_ok()
            } {}
        });
        (child, ours)
    };
    let mut workers: Vec<_> = (0..4).map(start).collect();
    let ids: Vec<_> = workers.iter().map(|(id, _)| id.to_string()).collect();
    println!("\nids {} {}", std::process::id(), ids.join(" "));
    while !workers.is_empty() {
        let began = elapsed();
        workers.retain_mut(|(_, stream)| stream.write_all(b"x").is_ok());
        workers.retain_mut(|(_, stream)| stream.read_exact(&mut [0]).is_ok());
        assert!(workers.is_empty() || elapsed() - began >= secs(1));
    }
}

/// Starts that fixture, and returns it with those ids.
fn start_tokens() -> (std::process::Child, impl Read, Vec<i32>) {
    let mut test = fixture::command("tree::fates::tokens")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut said = std::io::BufReader::new(test.stdout.take().unwrap());
    let ids =
        (&mut said).lines().find_map(|line| line.unwrap().strip_prefix("ids ").map(String::from));
    (test, said, ids.unwrap().split(' ').map(|id| id.parse().unwrap()).collect())
}

#[test]
fn random_kills_and_stops_from_outside() {
    for seed in 0..fixture::count("CONFORMANCE_KILLS", 4) {
        let (mut random, (mut test, _said, mut ids)) =
            (fastrand::Rng::with_seed(seed), start_tokens());
        let first = ids.remove(0);
        while let Some(worker) = ids.pop() {
            let stopped = [first, worker][random.usize(..2)];
            for (process, signal) in [(stopped, SIGSTOP), (stopped, SIGCONT), (worker, SIGKILL)] {
                sleep(Duration::from_micros(random.u64(..8000)));
                kill(process, signal);
            }
        }
        assert!(test.wait().unwrap().success(), "seed {seed}");
    }
}

#[test]
fn the_others_go_on_when_the_first_is_killed() {
    let (mut test, mut said, ids) = start_tokens();
    kill(ids[0], SIGKILL);
    assert_ne!(test.wait().unwrap().signal(), Some(SIGKILL), "the test hung");
    // The output ends once every worker has.
    said.read_to_end(&mut Vec::new()).unwrap();
}

#[synctest::test]
#[ignore = "fixture"]
fn leaves_a_script() {
    sleep(HOUR);
    let script = "date -u +%T.%N; sleep 0.2; (date -u +%T.%N) >>$DATES";
    _ = shell(&format!("exec >$DATES; {script}")).spawn().unwrap().id();
}

#[test]
fn a_process_that_outlives_the_bubble_goes_on_at_real_speed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    Run::of(fixture::command("tree::fates::leaves_a_script").env("DATES", file.path())).passed();
    let dates =
        || std::fs::read_to_string(&file).unwrap().lines().map(String::from).collect::<Vec<_>>();
    while dates().len() < 2 {
        sleep(ms(10));
    }
    assert_eq!(dates()[0], "01:00:00.000000000");
    assert!(("01:00:00.2".."01:59").contains(&dates()[1].as_str()), "{:?}", dates());
}

#[synctest::test]
fn a_traced_child_goes_on_outside() {
    // SAFETY: neither request takes a pointer.
    let trace = |request, child: i32| assert_eq!(unsafe { libc::ptrace(request, child, 0, 0) }, 0);
    let child = fork(|| {
        trace(libc::PTRACE_TRACEME, 0);
        kill(std::process::id() as i32, SIGSTOP);
    });
    assert!(libc::WIFSTOPPED(status_of(child, 0)));
    trace(libc::PTRACE_CONT, child);
    join(child);
    assert_jumps();
}

#[synctest::test]
fn an_interrupt_from_a_terminal_beats_a_deadline() {
    let (mut keyboard, null) = (0, std::ptr::null_mut());
    // SAFETY: the child only sleeps, and the byte is as long as stated.
    unsafe {
        let child = libc::forkpty(&mut keyboard, null, null.cast(), null.cast());
        if child == 0 {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            libc::_exit(libc::sleep(3600) as i32);
        }
        synctest::wait();
        libc::write(keyboard, c"\x03".as_ptr().cast(), 1);
        assert_eq!(status_of(child, 0), libc::SIGINT);
    }
    assert!(elapsed() < secs(100));
}
