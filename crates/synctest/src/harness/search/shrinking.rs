//! Takes switches away from a failing schedule, for as long as it fails in the same way.

use crate::model::Switch;
use std::collections::BTreeSet;
use std::io;

/// After the main passes, at most this many of the first schedule's switches are each tried alone.
const MOST_ALONE: usize = 200;

/// A list up to this long is also tried with one switch gone and the others changed.
const MOST_REWORKED: usize = 12;

/// A switch that a run has made, and the places that it passed just before.
#[derive(Clone)]
pub struct Made {
    pub switch: Switch,
    pub nearby: Vec<u64>,
}

impl Made {
    /// Reads a line of a journal.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(' ');
        let switch = Switch::parse(words.next()?)?;
        let nearby = words.map(|word| u64::from_str_radix(word, 16).ok()).collect::<Option<_>>()?;
        Some(Self { switch, nearby })
    }
}

/// What a list of switches has led to.
pub enum Attempt {
    /// The same failure, by these of them.
    Failed(Vec<Made>),
    /// Anything else.
    Differed,
    /// It was not run, since the time for shrinking is over.
    OutOfTime,
}

/// The shortest list that has been found.
pub struct Shrunk {
    pub switches: Vec<Switch>,
    /// Whether it was seen that no one of them can go.
    pub is_finished: bool,
}

struct Shrinker<F> {
    best: Shrunk,
    /// For each of the best switches, once they have been run as a list.
    nearby: Vec<Vec<u64>>,
    attempt: F,
}

/// `failing` has been recorded from a run that failed.
pub fn shrink(
    failing: &[Switch],
    attempt: impl FnMut(&[Switch]) -> io::Result<Attempt>,
) -> io::Result<Shrunk> {
    let best = Shrunk { switches: failing.to_vec(), is_finished: true };
    let mut shrinker = Shrinker { best, nearby: Vec::new(), attempt };
    shrinker.improve(&[])?;
    while shrinker.remove_runs()? | shrinker.merge_pairs()? || shrinker.rework()? {}
    let is_finished = shrinker.best.is_finished;
    // Removals can end at several switches that undo each other, where one that has gone would do.
    for switch in failing.iter().rev().take(MOST_ALONE) {
        shrinker.improve(&[*switch])?;
    }
    Ok(Shrunk { is_finished, ..shrinker.best })
}

impl<F: FnMut(&[Switch]) -> io::Result<Attempt>> Shrinker<F> {
    /// Keeps `switches` if they are fewer than the best so far, and fail too.
    fn improve(&mut self, switches: &[Switch]) -> io::Result<bool> {
        Ok(switches.len() < self.best.switches.len() && self.keep_if_failing(switches)?)
    }

    fn keep_if_failing(&mut self, switches: &[Switch]) -> io::Result<bool> {
        if !self.best.is_finished {
            return Ok(false);
        }
        match (self.attempt)(switches)? {
            Attempt::Failed(made) if made.len() <= switches.len() => {
                (self.best.switches, self.nearby) =
                    made.into_iter().map(|made| (made.switch, made.nearby)).unzip();
                return Ok(true);
            }
            Attempt::Failed(_) | Attempt::Differed => {}
            Attempt::OutOfTime => self.best.is_finished = false,
        }
        Ok(false)
    }

    /// Removes each half, then each quarter and so on, as in delta debugging (Zeller and Hildebrandt,
    /// 2002). Returns whether any could go.
    fn remove_runs(&mut self) -> io::Result<bool> {
        let (before, mut size) = (self.best.switches.len(), self.best.switches.len());
        while size > 1 {
            size = size.min(self.best.switches.len()).div_ceil(2);
            let mut start = 0;
            while start < self.best.switches.len() && self.best.is_finished {
                let mut rest = self.best.switches.clone();
                rest.drain(start..rest.len().min(start + size));
                if !self.improve(&rest)? {
                    start += size;
                }
            }
        }
        Ok(self.best.switches.len() < before)
    }

    /// Makes a switch go straight to where the next one goes. Returns whether any could.
    fn merge_pairs(&mut self) -> io::Result<bool> {
        let (before, mut second) = (self.best.switches.len(), 1);
        while second < self.best.switches.len() && self.best.is_finished {
            let mut merged = self.best.switches.clone();
            merged[second - 1].to = merged.remove(second).to;
            if !self.improve(&merged)? {
                second += 1;
            }
        }
        Ok(self.best.switches.len() < before)
    }

    /// Removes a switch that only sets the scene for the next ones. Either those then apply to another
    /// thread that does the same work, or the next comes a little earlier. Returns whether one could go.
    fn rework(&mut self) -> io::Result<bool> {
        if !(2..=MOST_REWORKED).contains(&self.best.switches.len()) {
            return Ok(false);
        }
        if self.nearby.is_empty() && !self.keep_if_failing(&self.best.switches.clone())? {
            return Ok(false);
        }
        let best = self.best.switches.clone();
        for (index, gone) in best.iter().enumerate().take(best.len().saturating_sub(1)) {
            let (before, after) = (&best[..index], &best[index + 1..]);
            let later = after.iter().flat_map(|switch| [switch.thread(), switch.to]);
            let mut others: BTreeSet<_> = later.chain([gone.thread()]).collect();
            others.remove(&gone.to);
            let exchanged = others.into_iter().map(|other| {
                after.iter().map(|switch| switch.exchanging(gone.to, other)).collect::<Vec<_>>()
            });
            let earlier = self.nearby[index + 1]
                .clone()
                .into_iter()
                .map(|at| [&[Switch { at, ..after[0] }], &after[1..]].concat());
            for after in exchanged.chain(earlier) {
                if self.improve(&[before, &after].concat())? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(count: u64) -> Vec<Switch> {
        (0..count).map(|at| Switch { at, to: at as u32 }).collect()
    }

    fn shrunk(count: u64, fails: impl Fn(&[Switch]) -> bool) -> Vec<(u64, u32)> {
        let attempt = |switches: &[Switch]| {
            let made =
                switches.iter().map(|&switch| Made { switch, nearby: vec![switch.at + 1000] });
            Ok(if fails(switches) { Attempt::Failed(made.collect()) } else { Attempt::Differed })
        };
        let shrunk = shrink(&numbered(count), attempt).unwrap();
        assert!(shrunk.is_finished);
        shrunk.switches.iter().map(|switch| (switch.at, switch.to)).collect()
    }

    #[test]
    fn only_what_the_failure_needs_is_left() {
        let has = |switches: &[Switch], at| switches.iter().any(|switch| switch.at == at);
        assert_eq!(shrunk(500, |all| has(all, 3) && has(all, 499)), [(3, 3), (499, 499)]);
        assert_eq!(shrunk(500, |_| true), []);
        assert_eq!(shrunk(9, |all| all.len() == 9 || all == [Switch { at: 4, to: 4 }]), [(4, 4)]);
        assert_eq!(shrunk(2, |all| has(all, 0) && all.last().unwrap().to == 1), [(0, 1)]);
    }

    #[test]
    fn a_switch_that_only_sets_the_scene_goes() {
        let both = |all: &[Switch]| all == numbered(2);
        assert_eq!(shrunk(2, |all| both(all) || all == [Switch { at: 1001, to: 1 }]), [(1001, 1)]);
        let exchanged = numbered(2)[1].exchanging(0, 1);
        assert_eq!((exchanged.thread(), exchanged.to), (1, 0));
        assert_eq!(shrunk(2, |all| both(all) || all == [exchanged]), [(exchanged.at, 0)]);
    }

    #[test]
    fn it_stops_when_time_is_over() {
        let mut attempts = 0;
        let attempt = |_: &[Switch]| {
            attempts += 1;
            Ok(if attempts < 3 { Attempt::Differed } else { Attempt::OutOfTime })
        };
        let shrunk = shrink(&numbered(500), attempt).unwrap();
        assert_eq!((shrunk.switches.len(), shrunk.is_finished, attempts), (500, false, 3));
    }
}
