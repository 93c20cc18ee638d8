//! What the parent tells the child, in one environment variable.

use std::env;
use std::os::fd::RawFd;

pub const VARIABLE: &str = "SYNCTEST_CHILD";

/// What a child is to do.
#[derive(Clone, Copy)]
pub enum Work {
    /// Run the body once, with this seed.
    Seed(u64),
    /// Fork for each seed that arrives on this socket, and answer with the fork's wait status.
    Serve(RawFd),
}

#[derive(Clone, Copy)]
pub struct Task {
    /// The parent's process id. Any other process that inherits the variable ignores it.
    pub parent: u32,
    /// How many calls of functions with the attribute to pass over.
    pub earlier: u64,
    pub work: Work,
    /// The test's standard output. Until the test starts, libtest's own lines go nowhere.
    pub stdout: RawFd,
    pub notices: RawFd,
    pub verdict: RawFd,
    /// The test thread's signal mask in the parent: bit 0 is signal 1.
    pub blocked: u64,
    /// Whether the parent's other children get random addresses.
    pub randomises: bool,
}

impl Task {
    pub fn encode(&self) -> String {
        let Self { parent, earlier, work, stdout, notices, verdict, blocked, randomises } = self;
        let work = match work {
            Work::Seed(seed) => format!("seed {seed}"),
            Work::Serve(socket) => format!("serve {socket}"),
        };
        format!("{parent} {earlier} {work} {stdout} {notices} {verdict} {blocked} {randomises}")
    }

    /// This process's task, if it is a child.
    pub fn received() -> Option<Self> {
        let text = env::var(VARIABLE).ok()?;
        let mut words = text.split(' ');
        let task = Self {
            parent: words.next()?.parse().ok()?,
            earlier: words.next()?.parse().ok()?,
            work: match (words.next()?, words.next()?) {
                ("seed", seed) => Work::Seed(seed.parse().ok()?),
                (_, socket) => Work::Serve(socket.parse().ok()?),
            },
            stdout: words.next()?.parse().ok()?,
            notices: words.next()?.parse().ok()?,
            verdict: words.next()?.parse().ok()?,
            blocked: words.next()?.parse().ok()?,
            randomises: words.next()?.parse().ok()?,
        };
        (task.parent == std::os::unix::process::parent_id()).then_some(task)
    }

    /// The descriptors that the child inherits.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        let socket = match self.work {
            Work::Seed(_) => None,
            Work::Serve(socket) => Some(socket),
        };
        [self.stdout, self.notices, self.verdict].into_iter().chain(socket)
    }
}
