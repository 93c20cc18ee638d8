//! The processes of a bubble, as the plain data that they share.
//!
//! A bubble's processes are its *tree*. Each has a model of its own, and only the one that holds the
//! *baton* runs. Any of them may be killed between two instructions, so there is no lock here: each
//! word means something by itself, and each change can be made again.

mod clock;
mod sweep;
mod table;
#[cfg(test)]
mod tests;

pub use clock::{Elsewhere, SharedClock};
pub use sweep::Sweep;
pub use table::{Baton, FIRST, MOST_PROCESSES, Others, Place, Process, Status, Table};

/// What a process says of itself when it gives up the baton.
pub mod standing {
    /// It waits for something that any process could do unseen, such as to release a file lock.
    pub const LOOKS: u32 = 1;
    /// It waits on a word of shared memory, which the kernel may change when a process dies.
    pub const SHARES: u32 = 1 << 1;
    /// Something outside may yet act on it.
    pub const HELD: u32 = 1 << 2;
    /// The same, but that has been silent for the whole patience.
    pub const HELD_SILENTLY: u32 = 1 << 3;
    /// It needs real time with the clock still.
    pub const HELD_STILL: u32 = 1 << 4;
    /// The outside has yet to answer it.
    pub const AWAITS_ANSWER: u32 = 1 << 5;
    /// It has a thread that waits for everything else to block.
    pub const IDLES: u32 = 1 << 6;
    /// It waits for something that a stranger could do unasked.
    pub const LISTENS: u32 = 1 << 7;

    pub const ANY_HOLD: u32 = HELD | HELD_SILENTLY | HELD_STILL;
}

/// What may be about to happen to a process, which those that wait for it need to know.
pub mod fate {
    /// Its program has yet to join.
    pub const STARTING: u32 = 1;
    /// A process of the tree has sent it a signal.
    pub const SIGNALLED: u32 = 1 << 1;
    /// That signal stops processes.
    pub const STOPPING: u32 = 1 << 2;
    pub const EXITING: u32 = 1 << 3;
    /// It has stopped, and may be continued.
    pub const CONTINUING: u32 = 1 << 4;

    pub const STOP_OR_CONTINUE: u32 = STOPPING | CONTINUING;
}

/// Why a process is to run, apart from its descriptors and deadlines.
pub mod news {
    /// Something may have changed.
    pub const LOOK: u32 = 1;
    /// A process has ended.
    pub const EXIT: u32 = 1 << 1;
    /// A descendant that is outside may have acted.
    pub const OUTSIDE: u32 = 1 << 2;
    /// Its threads in `wait()` are to go on.
    pub const RELEASE: u32 = 1 << 3;
    /// A word of shared memory that it waits on has been woken.
    pub const WAKE: u32 = 1 << 4;
    /// A calendar has been stepped.
    pub const CALENDAR: u32 = 1 << 5;
    /// The bubble has been given another calendar, and every wait keeps the time that it has left.
    pub const RETUNE: u32 = 1 << 8;
    /// For the first process: another has come to a limit, or has failed.
    pub const LIMIT: u32 = 1 << 6;
    pub const FAILURE: u32 = 1 << 7;
}
