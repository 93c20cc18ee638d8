//! What a command wants to know of a bubble, and of those that the program starts inside it.

use super::AMBIENT;
use crate::event::Hold;
use crate::report::Summary;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The figures of one or more bubbles.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The virtual time that jumps covered.
    pub skipped: Duration,
    /// The real time that holds took in the bubble that had most, and its main hold.
    pub held: Option<(Duration, String)>,
}

impl Totals {
    /// Those of one bubble.
    pub fn of(summary: &Summary) -> Self {
        let held = summary.held.map(|(hold, time)| (time, hold.to_string()));
        Self { skipped: summary.skipped, held }
    }

    /// One line of text.
    pub fn encode(&self) -> String {
        let text = humantime::format_duration;
        let held = self.held.as_ref().map(|(time, hold)| format!(",{},{hold}", text(*time)));
        format!("{}{}", text(self.skipped), held.unwrap_or_default())
    }

    /// The reverse of [`encode`](Self::encode).
    pub fn decode(text: &str) -> Self {
        let mut fields = text.splitn(3, ',');
        let mut time = || humantime::parse_duration(fields.next()?).ok();
        let (skipped, held) = (time().unwrap_or_default(), time());
        Self { skipped, held: held.zip(fields.next().map(str::to_owned)) }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            skipped: self.skipped.saturating_add(other.skipped),
            held: self.held.max(other.held),
        }
    }
}

fn inner() -> MutexGuard<'static, Option<Totals>> {
    static INNER: Mutex<Option<Totals>> = Mutex::new(None);
    INNER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Counts a bubble that the program started, in this process or in the attribute's child.
#[inline]
pub fn count(totals: impl FnOnce() -> Totals) {
    if AMBIENT.get().is_some() {
        let mut inner = inner();
        *inner = Some(inner.take().unwrap_or_default().plus(totals()));
    }
}

pub(super) fn has_inner() -> bool {
    inner().is_some()
}

/// The ambient bubble's totals and the others'. Its wait for the attribute's child is no hold.
pub(super) fn with_inner(mut ambient: Summary) -> Totals {
    let Some(inner) = inner().clone() else { return Totals::of(&ambient) };
    ambient.held.take_if(|(hold, _)| matches!(hold, Hold::Child(_)));
    Totals::of(&ambient).plus(inner)
}
