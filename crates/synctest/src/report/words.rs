//! The small pieces that every report and timeline is written with.

use super::Timeline;
use crate::event::{Hold, ThreadNumber, Wait, Waker, lane_host};
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

/// Displays a user's text with everything unprintable escaped, so it cannot steer a terminal.
#[derive(Clone, Copy, Debug)]
pub struct Plain<'a>(pub &'a str);

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // `escape_debug` would also escape these, which are harmless and read better as they are.
        const KEPT: [char; 3] = ['"', '\'', '\\'];
        for piece in self.0.split_inclusive(KEPT) {
            let text = piece.strip_suffix(KEPT).unwrap_or(piece);
            write!(f, "{}{}", text.escape_debug(), &piece[text.len()..])?;
        }
        Ok(())
    }
}

/// A duration, written the way the options take it: `1m 30s`.
pub fn time(duration: Duration) -> impl Display {
    humantime::format_duration(duration)
}

/// The same for an event's nanoseconds.
pub fn nanos(count: u64) -> impl Display {
    time(Duration::from_nanos(count))
}

/// `1 thread`, `2 threads`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// How a thread is referred to. The number tells apart threads that share a name.
pub fn thread_label(number: ThreadNumber, name: Option<&str>) -> String {
    match name {
        Some(name) => format!("\"{}\" #{number}", Plain(name)),
        None => format!("thread #{number}"),
    }
}

impl Timeline {
    pub(super) fn label(&self, number: ThreadNumber) -> String {
        let name = self.names.get(&number).map(String::as_str);
        match lane_host(number) {
            Some(host) => self.hosts.label(host),
            None => {
                self.tasks.get(&number).cloned().unwrap_or_else(|| {
                    thread_label(number, name) + &self.hosts.suffix(number, name)
                })
            }
        }
    }

    /// Completes a sentence that starts with the waiting thread.
    pub(super) fn describe_wait(&self, wait: Wait) -> String {
        match wait {
            Wait::Sleep => "sleeps".into(),
            Wait::Futex => "waits on a lock or channel".into(),
            Wait::Mutex => "waits to lock a mutex".into(),
            Wait::RwLock => "waits to lock a read-write lock".into(),
            Wait::Condition => "waits on a condition variable".into(),
            Wait::Semaphore => "waits on a semaphore".into(),
            Wait::Barrier => "waits at a barrier".into(),
            Wait::Once => "waits for a one-time initialisation".into(),
            Wait::Join(other) => format!("waits for {} to end", self.label(other)),
            Wait::Idle => "waits for every other thread to block".into(),
            Wait::Read(fd) => format!("waits to read descriptor {fd}"),
            Wait::Write(fd) => format!("waits to write to descriptor {fd}"),
            Wait::Accept(fd) => format!("waits for a connection on descriptor {fd}"),
            Wait::Connect(fd) => format!("waits for descriptor {fd} to connect"),
            Wait::Poll => "polls for I/O or a timer".into(),
            Wait::Fifo => "waits for the other end of a FIFO".into(),
            Wait::Child => "waits for a child process".into(),
            Wait::FileLock(fd) => format!("waits to lock the file on descriptor {fd}"),
            Wait::Signal => "waits for a signal".into(),
            Wait::Continuation => "has been stopped by a signal".into(),
            Wait::Spin => "spins until memory changes".into(),
            Wait::Bubble => "waits for the bubble that it started".into(),
            Wait::Await(place) => self.awaits[place as usize].clone(),
        }
    }

    /// Completes "woken by".
    pub(super) fn describe_waker(&self, waker: Waker) -> String {
        match waker {
            Waker::Thread(other) => self.label(other),
            Waker::Deadline => "its deadline".into(),
            Waker::Io => "I/O".into(),
            Waker::Signal => "a signal".into(),
            Waker::Idle => "every other thread blocking".into(),
            Waker::Process => "another process".into(),
            Waker::Outside => "the outside".into(),
        }
    }
}

/// A short noun phrase: `child process 123`.
impl Display for Hold {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Hold::Child(..=0) => f.write_str("a child process"),
            Hold::Child(pid) => write!(f, "child process {pid}"),
            Hold::Process(pid) => write!(f, "its process {pid}"),
            Hold::Terminal(fd) => write!(f, "the terminal on descriptor {fd}"),
            Hold::Socket(fd) => write!(f, "an outside socket on descriptor {fd}"),
            Hold::Pipe(fd) => write!(f, "an outside pipe on descriptor {fd}"),
            Hold::Descriptor(fd) => write!(f, "outside descriptor {fd}"),
            Hold::FileLock(fd) => write!(f, "an outside lock on the file on descriptor {fd}"),
            Hold::Helper | Hold::Thread => f.write_str("a thread outside the bubble"),
            Hold::Timer => f.write_str("a timer that was set outside the bubble"),
            Hold::Traffic => f.write_str("traffic between the bubble's own sockets"),
            Hold::KernelIo => f.write_str("a request through io_uring or io_submit"),
            Hold::StaticLock => f.write_str("a lock in static data"),
            Hold::Listener => f.write_str("a wait for a client, file change or signal"),
            Hold::RealClock => f.write_str("the real clock"),
            Hold::Computation => f.write_str("a long computation"),
            Hold::BusyLoop => f.write_str("a busy loop"),
        }
    }
}
