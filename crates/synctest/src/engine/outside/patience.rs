//! How long a silent outside holds the clock.

use crate::config::Config;
use crate::event::Hold;
use crate::model::{NEVER, nanoseconds};
use crate::sys::kernel;

pub use crate::engine::io::ANSWER_TIME;

/// Times are real.
#[derive(Default)]
pub struct Patience {
    limit: u64,
    /// When the outside was last spoken to or heard from. `None` until it first holds the clock.
    contact: Option<u64>,
    /// The first hold that ran out of patience.
    overruled: Option<Hold>,
}

impl Patience {
    #[inline(always)]
    pub fn new(config: &Config) -> Self {
        let limit = match config.outside_patience {
            Some(limit) => nanoseconds(limit),
            None => NEVER,
        };
        Self { limit, contact: None, overruled: None }
    }

    pub fn renew(&mut self) {
        if self.limit != NEVER {
            self.contact = Some(kernel::real_now());
        }
    }

    /// Notes a contact that was made at some earlier time.
    pub fn renew_at(&mut self, time: u64) {
        self.contact = self.contact.map(|contact| contact.max(time));
    }

    /// Whether the outside has been silent for the whole patience, and for at least `least`.
    pub fn has_run_out(&mut self, least: u64) -> bool {
        if self.limit == NEVER {
            return false;
        }
        let now = kernel::real_now();
        now - *self.contact.get_or_insert(now) >= self.limit.max(least)
    }

    pub fn overrule(&mut self, hold: Hold) {
        self.overruled.get_or_insert(hold);
    }

    pub fn overruled(&self) -> Option<Hold> {
        self.overruled
    }
}

/// Whether a request that was sent at that real time may still be answered.
pub fn is_answer_due(asked_at: Option<u64>) -> bool {
    asked_at.is_some_and(|at| kernel::real_now() - at < ANSWER_TIME)
}
