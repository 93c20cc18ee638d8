//! Takes switches away from a failing schedule, for as long as it fails in the same way.

use crate::model::Switch;
use std::io;

/// After the main passes, at most this many of the first schedule's switches are each tried alone.
const MOST_ALONE: usize = 200;

/// What a list of switches has led to.
pub enum Attempt {
    /// The same failure, by these of them.
    Failed(Vec<Switch>),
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
    attempt: F,
}

/// `failing` has been recorded from a run that failed.
pub fn shrink(
    failing: &[Switch],
    attempt: impl FnMut(&[Switch]) -> io::Result<Attempt>,
) -> io::Result<Shrunk> {
    let mut shrinker =
        Shrinker { best: Shrunk { switches: failing.to_vec(), is_finished: true }, attempt };
    shrinker.improve(&[])?;
    while shrinker.remove_runs()? | shrinker.merge_pairs()? {}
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
        if switches.len() >= self.best.switches.len() || !self.best.is_finished {
            return Ok(false);
        }
        match (self.attempt)(switches)? {
            Attempt::Failed(made) if made.len() <= switches.len() => {
                self.best.switches = made;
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
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(count: u64) -> Vec<Switch> {
        (0..count).map(|at| Switch { at, to: at as u32 }).collect()
    }

    fn shrunk(count: u64, fails: impl Fn(&[Switch]) -> bool) -> Vec<(u64, u32)> {
        let attempt = |switches: &[Switch]| {
            Ok(if fails(switches) { Attempt::Failed(switches.to_vec()) } else { Attempt::Differed })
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
