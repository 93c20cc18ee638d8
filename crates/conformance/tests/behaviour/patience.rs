//! `outside_patience`, against a server in another process.

use crate::prelude::*;
use std::net::TcpStream;

/// Runs the fixture `name` against a server that answers each byte after far more than the patience.
fn against_a_slow_server(name: &str) -> Run {
    let server = listener();
    let mut client = fixture::command(&format!("patience::{name}"));
    client.env("SERVER", server.local_addr().unwrap().to_string());
    thread::spawn(move || {
        let (mut stream, _) = server.accept().unwrap();
        while let Ok(1) = stream.read(&mut [0]) {
            sleep(ms(300));
            stream.write_all(b"!").unwrap();
        }
    });
    Run::of(&mut client)
}

/// A connection as a pool keeps it: a thread always waits for the next answer.
fn pooled() -> (TcpStream, mpsc::Receiver<()>) {
    let stream = TcpStream::connect(std::env::var("SERVER").unwrap()).unwrap();
    let (mut input, (sender, answers)) = (stream.try_clone().unwrap(), mpsc::channel());
    thread::spawn(move || while input.read_exact(&mut [0]).is_ok() && sender.send(()).is_ok() {});
    (stream, answers)
}

#[test]
fn a_request_outlasts_the_patience_and_jumps_are_mentioned_once() {
    let run = against_a_slow_server("queries");
    assert_eq!(run.passed().output.matches("connection to the outside").count(), 1);
}

#[synctest::test(children = "outside", outside_patience = "20ms")]
#[ignore = "fixture"]
fn queries() {
    let (mut stream, answers) = pooled();
    for _ in 0..2 {
        stream.write_all(b"?").unwrap();
        answers.recv_timeout(secs(30)).unwrap();
        // The patience is spent once, or these would take longer than the fixture may.
        (0..10_000).for_each(|_| sleep(HOUR));
    }
}

#[test]
fn wait_gives_a_request_its_time() {
    against_a_slow_server("waits").passed();
}

#[synctest::test(children = "outside", outside_patience = "20ms")]
#[ignore = "fixture"]
fn waits() {
    let (mut stream, answers) = pooled();
    stream.write_all(b"?").unwrap();
    takes(NO_TIME, synctest::wait);
    answers.try_recv().unwrap();
    takes(NO_TIME, synctest::wait);
}

#[test]
fn a_deadlock_beside_an_idle_pool_ends() {
    against_a_slow_server("stuck").failed().says(&["deadlock", "`outside_patience` ran out"]);
}

#[synctest::test(children = "outside", outside_patience = "20ms")]
#[ignore = "fixture"]
fn stuck() {
    let (_stream, answers) = pooled();
    answers.recv().unwrap();
}

#[synctest::test(children = "outside", outside_patience = "20ms")]
fn an_answer_from_one_child_leaves_the_request_to_another_open() {
    use std::process::{Command, Stdio};
    let mut children = ["0", "0.3"].map(|delay| {
        let script = format!("read x; sleep {delay}; echo; read y");
        let mut command = Command::new("sh");
        command.args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    });
    for child in &mut children {
        child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }
    for child in &mut children {
        let (mut output, (sender, answer)) = (child.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(move || sender.send(output.read_exact(&mut [0]).is_ok()));
        assert_eq!(answer.recv_timeout(secs(30)), Ok(true));
    }
    for mut child in children {
        child.wait().unwrap();
    }
}
