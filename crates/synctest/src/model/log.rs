//! A bounded record of the latest events.

use crate::event::{Event, EventKind, ThreadNumber};
use crate::heap::List;

/// Both are powers of two.
const LAST_EVENTS: u32 = 16;
const TRACED_EVENTS: u32 = 1 << 20;

#[derive(Default)]
pub struct Log {
    ring: List<Event>,
    pub capacity: u32,
    total: u64,
    /// The events of other processes that never got here.
    lost: u64,
}

impl Log {
    pub fn restart(&mut self, trace: bool) {
        if self.is_tracing() {
            self.ring = List::new();
        }
        self.ring.clear();
        self.capacity = if trace { TRACED_EVENTS } else { LAST_EVENTS };
        (self.total, self.lost) = (0, 0);
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0
    }

    pub fn clear(&mut self) {
        self.ring.clear();
        self.total = 0;
    }

    pub fn note_dropped(&mut self, count: u64) {
        self.lost += count;
    }

    #[inline(always)]
    pub fn is_tracing(&self) -> bool {
        self.capacity == TRACED_EVENTS
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn record(&mut self, at: u64, thread: ThreadNumber, kind: EventKind) {
        let place = self.total as u32 & (self.capacity - 1);
        let event = if place < self.ring.len() { &mut self.ring[place] } else { self.grow() };
        (event.at, event.thread, event.kind) = (at, thread, kind);
        self.total += 1;
    }

    #[cold]
    fn grow(&mut self) -> &mut Event {
        let place = self.ring.len();
        self.ring.push(Event { at: 0, thread: 0, kind: EventKind::Ended });
        &mut self.ring[place]
    }

    /// Records a move of the clock, joining it to the last event if that is a move of its kind.
    pub fn extend(&mut self, event: Event) {
        if self.total > 0 {
            let last = &mut self.ring[(self.total - 1) as u32 & (self.capacity - 1)];
            if let (EventKind::Busy(span), EventKind::Busy(more))
            | (EventKind::RealTime(span), EventKind::RealTime(more)) =
                (&mut last.kind, event.kind)
            {
                *span += more;
                last.at = event.at;
                return;
            }
        }
        self.record(event.at, event.thread, event.kind);
    }

    pub fn dropped(&self) -> u64 {
        self.total - u64::from(self.ring.len()) + self.lost
    }

    /// Oldest first.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        (self.dropped() - self.lost..self.total)
            .map(|index| self.ring[index as u32 & (self.capacity - 1)])
    }
}
