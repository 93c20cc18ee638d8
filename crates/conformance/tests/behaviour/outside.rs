//! Child processes, other processes' sockets and terminals get real time.

use crate::prelude::*;
use std::fs::File;
use std::net::{TcpStream, UdpSocket};
use std::os::fd::FromRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

/// Asserts that `work` ends before a watchdog does, and that the clock then jumps again.
#[track_caller]
fn beats_a_watchdog<T>(work: impl FnOnce() -> T) -> T {
    let fired = raised_after(HOUR);
    let result = work();
    assert!(!fired.load(SeqCst));
    assert_jumps();
    result
}

#[synctest::test(children = "outside")]
fn a_childs_output() {
    let output = beats_a_watchdog(|| shell("sleep 0.05; echo out; echo err >&2").output()).unwrap();
    assert_eq!((output.stdout, output.stderr), (b"out\n".into(), b"err\n".into()));
}

#[synctest::test(children = "outside")]
fn a_grandchild_that_keeps_the_pipe() {
    let output = beats_a_watchdog(|| shell("(sleep 0.1; echo late) &").output()).unwrap();
    assert_eq!(output.stdout, b"late\n");
}

#[synctest::test(children = "outside")]
fn a_child_that_is_slow_to_read() {
    beats_a_watchdog(|| {
        let mut child = shell("sleep 0.05; cat >/dev/null").stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&vec![1; 1 << 20]).unwrap();
        assert!(child.wait().unwrap().success());
    });
}

#[synctest::test(children = "outside")]
fn a_child_that_nobody_waits_for() {
    let folder = tempfile::tempdir().unwrap();
    #[expect(clippy::zombie_processes, reason = "an exited child must not hold the clock")]
    shell("sleep 0.05; touch done").current_dir(&folder).spawn().unwrap();
    sleep(HOUR);
    assert!(folder.path().join("done").exists());
}

#[synctest::test(children = "outside")]
fn a_child_sees_the_real_calendar() {
    let year = Command::new("date").arg("+%Y").output().unwrap().stdout;
    assert!(String::from_utf8(year).unwrap().trim().parse::<u32>().unwrap() > 2020);
}

#[synctest::test(children = "outside")]
#[tokio::test]
async fn a_stuck_child_times_out_on_real_time() {
    let mut child = tokio::process::Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let input = child.stdin.take();
    assert!(tokio::time::timeout(ms(50), child.wait()).await.is_err());
    drop(input);
    assert!(tokio::time::timeout(HOUR, child.wait()).await.unwrap().unwrap().success());
    tokio::time::sleep(HOUR * 24).await;
}

#[synctest::test(children = "outside", outside_patience = "30ms")]
fn patience_runs_out_on_a_silent_child() {
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    for _ in 0..1000 {
        assert_jumps();
    }
    assert!(child.wait().unwrap().success());
}

#[synctest::test(children = "outside", outside_patience = "2s")]
fn a_request_renews_the_patience() {
    let mut echo = shell("while read line; do sleep 0.05; echo $line; done");
    let mut child = echo.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert_jumps();
    let fired = raised_after(secs(60));
    child.stdin.as_mut().unwrap().write_all(b"x\n").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 2]).unwrap();
    assert!(!fired.load(SeqCst));
    child.wait().unwrap();
}

/// The controlling and the terminal end of a new pseudoterminal.
fn terminal() -> (File, File) {
    let (mut controller, mut terminal) = (0, 0);
    // SAFETY: the optional arguments are null, and the new descriptors have no other owner.
    unsafe {
        assert_eq!(libc::openpty(&mut controller, &mut terminal, null_mut(), null(), null()), 0);
        (File::from_raw_fd(controller), File::from_raw_fd(terminal))
    }
}

/// The kernel passes a terminal's input on from a worker of its own, a little later.
#[synctest::test(children = "outside")]
fn a_terminal_with_both_ends_in_the_bubble() {
    let (mut controller, mut terminal) = terminal();
    beats_a_watchdog(|| {
        let typist = after(ms(10), move || (controller.write_all(b"yes\n"), controller));
        assert_eq!(terminal.read(&mut [0; 9]).unwrap(), 4);
        typist.join().unwrap()
    })
    .0
    .unwrap();
}

fn peer() -> String {
    std::env::var("PEER").unwrap()
}

/// Runs the fixture `name` while a thread of this process does `serve`.
fn against(name: &str, peer: impl ToString, serve: impl FnOnce() + Send + 'static) {
    thread::spawn(serve);
    Run::of(fixture::command(&format!("outside::{name}")).env("PEER", peer.to_string())).passed();
}

fn answer_slowly(mut stream: impl Write) {
    for part in [b"sl", b"ow"] {
        sleep(ms(60));
        stream.write_all(part).unwrap();
    }
}

fn hear_the_answer(mut stream: impl Read) {
    let mut answer = [0; 4];
    beats_a_watchdog(|| stream.read_exact(&mut answer)).unwrap();
    assert_eq!(&answer, b"slow");
}

#[test]
fn a_tcp_server() {
    let server = listener();
    let address = server.local_addr().unwrap();
    against("tcp_client", address, move || answer_slowly(server.accept().unwrap().0));
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn tcp_client() {
    hear_the_answer(TcpStream::connect(peer()).unwrap());
}

#[test]
fn a_tcp_server_and_a_pooled_connection() {
    let server = listener();
    against("pooling_client", server.local_addr().unwrap(), move || {
        let (mut stream, _) = server.accept().unwrap();
        while stream.read(&mut [0]).unwrap() == 1 {
            answer_slowly(&stream);
        }
    });
}

#[synctest::test(children = "outside", outside_patience = "2s")]
#[tokio::test]
#[ignore = "fixture"]
async fn pooling_client() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let mut pooled = tokio::net::TcpStream::connect(peer()).await.unwrap();
    tokio::time::sleep(HOUR).await;
    pooled.write_u8(1).await.unwrap();
    let answer = tokio::time::timeout(secs(60), pooled.read_u32()).await.unwrap().unwrap();
    assert_eq!(&answer.to_be_bytes(), b"slow");
}

#[test]
fn a_unix_server() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let server = UnixListener::bind(&path).unwrap();
    against("unix_client", path.display(), move || answer_slowly(server.accept().unwrap().0));
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn unix_client() {
    hear_the_answer(UnixStream::connect(peer()).unwrap());
}

#[test]
fn a_udp_server() {
    let server = UdpSocket::bind(ANY_PORT).unwrap();
    against("udp_client", server.local_addr().unwrap(), move || {
        while let Ok((_, client)) = server.recv_from(&mut [0]) {
            sleep(ms(60));
            server.send_to(b"slow", client).unwrap();
        }
    });
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn udp_client() {
    let [connected, unconnected] = [(); 2].map(|()| UdpSocket::bind(ANY_PORT).unwrap());
    connected.connect(peer()).unwrap();
    connected.send(b"?").unwrap();
    assert_eq!(beats_a_watchdog(|| connected.recv(&mut [0; 9])).unwrap(), 4);
    unconnected.send_to(b"?", peer()).unwrap();
    assert_eq!(beats_a_watchdog(|| unconnected.recv(&mut [0; 9])).unwrap(), 4);
}

#[test]
fn a_lock_that_another_process_holds() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let holder = file.reopen().unwrap();
    holder.lock().unwrap();
    against("file_locker", file.path().display(), move || {
        while holder.metadata().unwrap().len() == 0 {
            sleep(ms(60));
        }
    });
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn file_locker() {
    std::fs::write(peer(), "about to wait").unwrap();
    beats_a_watchdog(|| File::open(peer()).unwrap().lock()).unwrap();
}

#[test]
fn a_user_at_a_terminal() {
    let (mut controller, terminal) = terminal();
    let typist = thread::spawn(move || {
        controller.read_exact(&mut [0]).unwrap();
        answer_slowly(&controller);
        (controller.write_all(b"\n"), controller)
    });
    Run::of(fixture::command("outside::prompter").stdin(terminal)).passed();
    typist.join().unwrap().0.unwrap();
}

#[synctest::test(children = "outside")]
#[ignore = "fixture"]
fn prompter() {
    rustix::io::write(std::io::stdin(), b"?").unwrap();
    hear_the_answer(std::io::stdin());
}

/// With a hook, std forks instead of spawning.
#[synctest::test(children = "outside")]
fn a_child_that_is_started_by_a_fork() {
    let mut command = shell("sleep 0.05; date");
    // SAFETY: the hook does nothing.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, || Ok(())) };
    assert!(beats_a_watchdog(|| command.output()).unwrap().status.success());
}

#[synctest::test(children = "outside")]
fn a_daemon_that_was_handed_one_end_of_a_connection() {
    let (near, far) = connection();
    let mut daemon = shell("(sleep 0.1; printf slow) &");
    assert!(daemon.stdout(std::os::fd::OwnedFd::from(far)).status().unwrap().success());
    drop(daemon);
    hear_the_answer(near);
}
