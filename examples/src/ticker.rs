//! Calls a function at a fixed rate, on a thread of its own.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// A running ticker. Dropping it stops it too, but does not wait.
#[derive(Debug)]
pub struct Ticker {
    alive: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Ticker {
    /// Calls `tick` one `period` from now, and every `period` after that.
    pub fn start(period: Duration, mut tick: impl FnMut() + Send + 'static) -> io::Result<Self> {
        let (alive, cancelled) = mpsc::channel();
        let mut next = Instant::now() + period;
        let thread = thread::Builder::new().name("ticker".into()).spawn(move || {
            while cancelled.recv_timeout(next.saturating_duration_since(Instant::now()))
                == Err(RecvTimeoutError::Timeout)
            {
                tick();
                next += period;
            }
        })?;
        Ok(Ticker { alive, thread })
    }

    /// Stops the ticker. No tick runs after this returns.
    pub fn cancel(self) -> thread::Result<()> {
        drop(self.alive);
        self.thread.join()
    }
}
