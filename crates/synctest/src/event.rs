//! The words that the model, the engine and the reports share.

mod net;

pub use net::*;

/// Numbers a bubble's threads in the order they started. The first is 0; none is used twice.
pub type ThreadNumber = u32;

/// In a timeline, async tasks have the numbers from this one up.
pub const FIRST_TASK: ThreadNumber = 1 << 30;

/// What a blocked thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Its deadline.
    Sleep,
    /// A futex: any of Rust's locks, channels, condition variables and parked threads.
    Futex,
    /// A C mutex, spin lock or stream lock.
    Mutex,
    /// A C read-write lock.
    RwLock,
    /// A C condition variable.
    Condition,
    /// A C semaphore.
    Semaphore,
    /// A C barrier.
    Barrier,
    /// Another thread's `pthread_once`.
    Once,
    /// The end of that thread.
    Join(ThreadNumber),
    /// Everything else to block: `wait()` or `idle()`.
    Idle,
    /// Data on that descriptor.
    Read(i32),
    /// Room on that descriptor.
    Write(i32),
    /// A connection to that listener.
    Accept(i32),
    /// That socket's connection to be made.
    Connect(i32),
    /// Any of several descriptors: epoll, poll or select.
    Poll,
    /// The other end of a FIFO that it is opening.
    Fifo,
    /// A child process.
    Child,
    /// A lock on the file behind that descriptor.
    FileLock(i32),
    /// A signal.
    Signal,
    /// `SIGCONT`, since its process has been stopped.
    Continuation,
    /// A change in memory: the thread is in a spin.
    Spin,
    /// The end of a bubble that it started from inside a command's bubble.
    Bubble,
    /// An `.await`, by its number in a timeline. Only tasks wait so.
    Await(u32),
}

/// What made a blocked thread able to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waker {
    /// That thread of the bubble.
    Thread(ThreadNumber),
    /// Its deadline.
    Deadline,
    /// A descriptor became ready.
    Io,
    /// A signal or a cancellation.
    Signal,
    /// Everything else was blocked.
    Idle,
    /// Another process of the bubble.
    Process,
    /// A thread or process outside the bubble.
    Outside,
}

/// Why a bubble spends real time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// That child or other descendant has not exited. An id below 1 means that it is not known.
    Child(i32),
    /// That process of the bubble is at work, or has been stopped from outside.
    Process(i32),
    /// A thread waits on that terminal.
    Terminal(i32),
    /// A thread waits on that socket, whose other end is not the bubble's.
    Socket(i32),
    /// A thread waits on that pipe, whose other end is not the bubble's.
    Pipe(i32),
    /// A thread waits on that descriptor, which the bubble did not make.
    Descriptor(i32),
    /// Another process has locked the file behind that descriptor.
    FileLock(i32),
    /// A thread that the root started before the bubble is alive.
    Helper,
    /// The kernel has been given a request through io_uring or `io_submit`.
    KernelIo,
    /// An alarm or timer that was set outside the bubble is armed.
    Timer,
    /// Another thread that is not in the bubble is at work.
    Thread,
    /// The kernel has yet to deliver something between the bubble's own sockets. The clock is still.
    Traffic,
    /// A lock in static data may be held outside the bubble. The clock is still.
    StaticLock,
    /// Only a client, a file change or a signal from outside could wake the bubble.
    Listener,
    /// The clock is `real`.
    RealClock,
    /// A thread computes without making calls.
    Computation,
    /// Threads poll, yield or wake each other without all blocking.
    BusyLoop,
}

/// One entry of a timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// Virtual nanoseconds since the start. For a move of the clock, where it arrived.
    pub at: u64,
    /// The thread concerned. For a move of the clock, the one that ran last.
    pub thread: ThreadNumber,
    /// What happened.
    pub kind: EventKind,
}

/// What an [`Event`] records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// That thread started this one.
    Started(ThreadNumber),
    /// The thread blocked.
    Blocked(Wait),
    /// The thread became able to run.
    Woken(Waker),
    /// The thread ended.
    Ended,
    /// The thread was taken off the CPU in the middle of a long computation.
    Preempted,
    /// A switch went to the thread. It has the number that a search gave it, or zero if a seed drew it.
    Chosen(u32),
    /// The thread began to unwind from a panic.
    Panicked,
    /// The thread stepped the calendar.
    CalendarStep,
    /// The thread has started on that host, which is not the test's own.
    OnHost(HostNumber),
    /// Something has happened on the network. In place of a thread, the event has a [`host_lane`].
    Net(NetEvent),
    /// The clock jumped this many nanoseconds.
    Jump(u64),
    /// The clock followed real time for this many nanoseconds.
    RealTime(u64),
    /// A busy loop moved the clock this many nanoseconds.
    Busy(u64),
}
