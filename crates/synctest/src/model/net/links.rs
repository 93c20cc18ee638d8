//! What the way from one host to another does to a packet.

use super::{Label, Network};
use crate::event::{HostNumber, LinkChange, NetAct};
use crate::heap::{Map, Slab};
use crate::model::SECOND;

/// The data in one packet on Ethernet.
const SEGMENT: u32 = 1460;

/// One direction between two hosts. Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Link {
    pub ends: [HostNumber; 2],
    /// The shortest and the longest latency.
    pub least: u64,
    pub most: u64,
    pub has_own_latency: bool,
    jitter: u64,
    loss: f64,
    /// In bytes a second. Zero means no limit.
    bandwidth: u64,
    /// When the last packet that it has taken will have left.
    pub busy_until: u64,
    pub is_cut: bool,
}

impl Link {
    /// The most data that one packet takes. Only loss and bandwidth make the size matter.
    #[inline(always)]
    pub fn segment(&self) -> u32 {
        if self.bandwidth != 0 || self.loss != 0.0 { SEGMENT } else { u32::MAX }
    }

    pub fn longest_delay(&self) -> u64 {
        self.most.saturating_add(self.jitter)
    }

    /// Whether nothing gets through.
    #[inline(always)]
    pub fn is_blocked(&self) -> bool {
        self.is_cut || self.loss == 1.0
    }

    /// How many bytes wait to leave.
    pub fn backlog(&self, now: u64) -> u128 {
        u128::from(self.busy_until.saturating_sub(now)) * u128::from(self.bandwidth)
            / u128::from(SECOND)
    }
}

/// What becomes of a packet that is put on a link.
pub(super) enum Fate {
    Arrives(u64),
    Lost,
    Cut,
}

pub(super) struct Links {
    /// The links that have been changed. The first stands for all the others.
    pub all: Slab<Link>,
    index: Map<u32>,
}

crate::heap::pack_fields!(Links { all, index });

impl Links {
    pub fn new(least: u64, most: u64) -> Self {
        let mut all = Slab::default();
        all.insert(Link { least, most, ..Link::default() });
        Self { all, index: Map::default() }
    }

    #[inline(always)]
    pub fn has_default_latency(&self) -> bool {
        self.all[0].most != 0
    }

    /// The link's place, which holds until some link is changed.
    pub fn find(&self, [from, to]: [HostNumber; 2]) -> u32 {
        self.index.get(u64::from(from) << 16 | u64::from(to)).unwrap_or(0)
    }

    #[inline(always)]
    pub fn at(&self, place: u32) -> &Link {
        &self.all[place]
    }

    fn own(&mut self, ends @ [from, to]: [HostNumber; 2]) -> &mut Link {
        let mut place = self.find(ends);
        if place == 0 {
            place = self.all.insert(Link { ends, ..self.all[0] });
            self.index.insert(u64::from(from) << 16 | u64::from(to), place);
        }
        &mut self.all[place]
    }
}

impl Network {
    /// Puts a packet of this many bytes on the link at `place`, at time `at`.
    pub(super) fn cross(&mut self, place: u32, bytes: u32, mut at: u64) -> Fate {
        let link = &mut self.links.all[place];
        if link.is_cut {
            return Fate::Cut;
        }
        if link.bandwidth != 0 {
            let span = (u64::from(bytes) * SECOND).div_ceil(link.bandwidth);
            link.busy_until = link.busy_until.max(at).saturating_add(span);
            at = link.busy_until;
        }
        if link.loss != 0.0 && self.chance.happens(link.loss) {
            return Fate::Lost;
        }
        let mut delay = link.least;
        if link.most != link.least || link.jitter != 0 {
            delay += self.chance.up_to(link.longest_delay() - link.least);
        }
        Fate::Arrives(at.saturating_add(delay))
    }

    /// Changes the link from the first host to the second, for packets that have yet to leave.
    pub fn change_link(&mut self, ends: [HostNumber; 2], change: LinkChange) {
        let link = self.links.own(ends);
        match change {
            LinkChange::Latency(time) => {
                (link.least, link.most, link.has_own_latency) = (time, time, true)
            }
            LinkChange::Jitter(time) => link.jitter = time,
            LinkChange::Loss(share) => link.loss = share,
            LinkChange::Bandwidth(rate) => (link.bandwidth, link.busy_until) = (rate, 0),
        }
        self.refresh(|from, to| [from, to] == ends || [to, from] == ends);
    }

    /// Cuts the links between each host of one side and each of the other, with what is on them.
    pub fn partition(&mut self, one: &[HostNumber], other: &[HostNumber]) {
        for &a in one {
            for &b in other {
                if !std::mem::replace(&mut self.links.own([a, b]).is_cut, true) {
                    self.links.own([b, a]).is_cut = true;
                    self.record([a, b], NetAct::Cut, Label::default());
                }
            }
        }
        self.drop_cut_datagrams();
        self.refresh(|_, _| true);
    }

    pub fn heal(&mut self) {
        for &place in self.links.all.indices().iter() {
            let link = &mut self.links.all[place];
            if std::mem::take(&mut link.is_cut) && link.ends[0] < link.ends[1] {
                let ends = link.ends;
                self.record(ends, NetAct::Healed, Label::default());
            }
        }
        self.refresh(|_, _| true);
    }

    /// Each pair of hosts that a partition keeps apart.
    pub fn cuts(&self) -> impl Iterator<Item = [HostNumber; 2]> {
        let cut = self.links.all.iter().filter(|(_, link)| link.is_cut);
        cut.map(|(_, link)| link.ends).filter(|[a, b]| a < b)
    }
}
