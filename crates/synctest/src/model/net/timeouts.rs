//! When a connection gives up: the limits on retransmission, `TCP_USER_TIMEOUT` and keepalive, as
//! tcp(7) has them.
//!
//! A healthy connection has no timer, so it costs no jumps and cannot hide a deadlock.

use super::packets::LONGEST_RETRY;
use super::{EndId, Fault, Label, Network, Opt, Phase};
use crate::event::{Message, NetAct};
use crate::model::{MILLISECOND, NEVER, SECOND};

/// What Linux's default of 15 for `tcp_retries2` comes to.
const RETRANSMISSION_LIMIT: u64 = 924_600 * MILLISECOND;

/// How long an end has gone without hearing from the other.
#[derive(Clone, Copy)]
pub(super) struct Silence {
    heard_at: u64,
    /// How many keepalive probes have had no answer, if any could fail.
    probes: Option<u32>,
    /// When it sent the first packet that has arrived while the way back was blocked.
    unanswered_since: u64,
    /// Since when it has had data for which the other end has no room.
    pub stalled_at: u64,
}

impl Silence {
    pub fn since(heard_at: u64) -> Self {
        Self { heard_at, probes: None, unanswered_since: NEVER, stalled_at: NEVER }
    }
}

impl Network {
    #[inline(always)]
    fn is_blocked(&self, id: EndId) -> bool {
        self.links.at(self.ends[id].link).is_blocked()
    }

    fn is_unreachable(&self, id: EndId) -> bool {
        self.is_blocked(id) || self.is_blocked(id ^ 1) || self.is_down(self.ends[id ^ 1].host)
    }

    /// A packet of this end has arrived.
    pub(super) fn note_arrival(&mut self, id: EndId, first_sent: u64) {
        let receiver = &mut self.ends[id ^ 1].silence;
        (receiver.heard_at, receiver.probes) = (self.now, None);
        let is_unanswered = self.is_blocked(id ^ 1);
        let sender = &mut self.ends[id].silence;
        if !is_unanswered {
            (sender.heard_at, sender.probes) = (self.now, None);
        } else if sender.unanswered_since == NEVER {
            sender.unanswered_since = first_sent;
        }
    }

    /// The way back to this end may have opened.
    pub(super) fn note_way_back(&mut self, id: EndId) {
        if !self.is_unreachable(id) {
            self.ends[id].silence.unanswered_since = NEVER;
        }
    }

    /// When the end gives up on what it has sent.
    fn limit(&mut self, id: EndId) -> u64 {
        let end = &self.ends[id];
        let user = end.options[Opt::UserTimeout] as u64 * MILLISECOND;
        if matches!(end.phase, Phase::Dialling) {
            let waits = (0..=end.options[Opt::SynCount]).map(|retry| SECOND << retry.min(8));
            let all = waits.map(|wait| wait.min(LONGEST_RETRY)).sum();
            return end.silence.heard_at + if user == 0 { all } else { user };
        }
        let mut since = match end.phase {
            // Its client may have crashed, and must not keep a place in the backlog for ever.
            Phase::Greeting => end.silence.heard_at,
            _ if end.is_over() => NEVER,
            _ => end.silence.unanswered_since,
        };
        if !end.packets.is_empty() && end.packets.get(0).first_sent < since {
            since = end.packets.get(0).first_sent;
        }
        if user == 0 {
            return since.saturating_add(RETRANSMISSION_LIMIT);
        }
        let is_stalled = !end.is_over() && end.arrived > self.ends[id ^ 1].options.receive_buffer();
        let stalled_at = &mut self.ends[id].silence.stalled_at;
        *stalled_at = if is_stalled { self.now.min(*stalled_at) } else { NEVER };
        since.min(*stalled_at).saturating_add(user)
    }

    /// When it next sends a keepalive probe that can fail.
    fn next_probe(&mut self, id: EndId) -> u64 {
        let end = &self.ends[id];
        let may_fail = end.options[Opt::KeepAlive] != 0
            && end.phase == Phase::Open
            && end.packets.is_empty()
            && (self.is_unreachable(id) || self.ends[id ^ 1].is_over());
        let end = &mut self.ends[id];
        if !may_fail {
            end.silence.probes = None;
            return NEVER;
        }
        let seconds = |option| end.options[option].max(1) as u64 * SECOND;
        let (idle, interval) = (seconds(Opt::KeepIdle), seconds(Opt::KeepInterval));
        let silence = &mut end.silence;
        if silence.probes.is_none() {
            // Each probe so far has had its answer.
            silence.heard_at += (self.now - silence.heard_at) / idle * idle;
        }
        silence.heard_at + idle + u64::from(*silence.probes.get_or_insert(0)) * interval
    }

    pub(super) fn next_timeout(&mut self, id: EndId) -> u64 {
        let (limit, probe) = (self.limit(id), self.next_probe(id));
        if limit < probe { limit } else { probe }
    }

    pub(super) fn check_timeouts(&mut self, id: EndId) {
        let mut has_timed_out = self.limit(id) <= self.now;
        if self.next_probe(id) <= self.now {
            let end = &mut self.ends[id];
            let probes = end.silence.probes.unwrap_or(0);
            end.silence.probes = Some(probes + 1);
            has_timed_out |= match end.options[Opt::UserTimeout] as u64 * MILLISECOND {
                0 => probes >= end.options[Opt::KeepCount] as u32,
                user => probes != 0 && self.now - end.silence.heard_at >= user,
            };
            if !has_timed_out && !self.is_unreachable(id) {
                self.answer_with_reset(id ^ 1, Message::Data);
                self.settle(id ^ 1);
            }
        }
        if has_timed_out {
            if !self.ends[id].is_over() {
                self.record(self.hosts_of(id), NetAct::TimedOut, Label::default());
            }
            self.give_up(id, Fault::TimedOut);
        }
    }
}
