//! What each test cost, and the summary of it all.

use crate::program::Outcome;
use crate::screen::{self, time};
use anyhow::{Context, Result};
use std::cmp::Reverse;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;
use std::time::Duration;
use synctest::__private::protocol::wire::Wire;
use synctest::__private::{Plain, count};

/// A test took real time if it was held this long, or ran this long with no hold.
const NOTABLE_HOLD: Duration = Duration::from_millis(20);
const NOTABLE_RUN: Duration = Duration::from_millis(500);

/// What a runner adds to the ledger.
pub enum Record {
    Ran(Entry),
    /// The report with which synctest failed a doctest. rustdoc takes that for an expected panic.
    DoctestFailure(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Test,
    Doctest,
    /// A whole target with `harness = false`.
    Harness,
}

pub struct Entry {
    kind: Kind,
    name: String,
    real: Duration,
    skipped: Duration,
    /// Why it took real time.
    reason: Option<String>,
    traced: bool,
}

synctest::__wire!(
    enum Record {
        Ran(entry),
        DoctestFailure(report),
    }
);
synctest::__wire!(
    enum Kind {
        Test,
        Doctest,
        Harness,
    }
);
synctest::__wire!(struct Entry { kind, name, real, skipped, reason, traced });

impl Entry {
    pub fn new(kind: Kind, name: &str, outcome: &Outcome) -> Self {
        let reason = match &outcome.status.totals.held {
            _ if outcome.stopped.is_some() => Some("a hang".to_owned()),
            Some((held, hold)) if *held >= NOTABLE_HOLD.max(outcome.real / 4) => Some(hold.clone()),
            _ if outcome.real < NOTABLE_RUN => None,
            _ if outcome.succeeded() => Some("computation".to_owned()),
            _ => Some("computation, or the report of its failure".to_owned()),
        };
        Self {
            kind,
            name: name.to_owned(),
            real: outcome.real,
            skipped: outcome.status.totals.skipped,
            reason,
            traced: outcome.status.trace.is_some(),
        }
    }
}

/// Adds `records` to the ledger. Without one, nothing else will print their summary.
pub fn append(ledger: Option<&Path>, records: Vec<Record>) -> Result<()> {
    let Some(ledger) = ledger else {
        summarise(&records);
        return Ok(());
    };
    // One write, so that runners that append together do not mix their records.
    Ok(OpenOptions::new().append(true).open(ledger)?.write_all(&records.encode())?)
}

pub fn parse(ledger: &[u8]) -> Result<Vec<Record>> {
    Wire::decode(ledger).context("the runners' ledger is malformed")
}

pub fn summarise(records: &[Record]) {
    let entries = records.iter().filter_map(|record| match record {
        Record::Ran(entry) => Some(entry),
        Record::DoctestFailure(_) => None,
    });
    let entries: Vec<_> = entries.collect();
    if entries.is_empty() {
        return;
    }
    let nouns = [
        (Kind::Test, "test"),
        (Kind::Doctest, "doctest"),
        (Kind::Harness, "custom harness target"),
    ];
    let counts = nouns.into_iter().filter_map(|(kind, noun)| {
        let number = entries.iter().filter(|entry| entry.kind == kind).count();
        (number > 0).then(|| count(number as u64, noun))
    });
    let counts = counts.collect::<Vec<_>>().join(", ");
    let skipped =
        entries.iter().map(|entry| entry.skipped).fold(Duration::ZERO, Duration::saturating_add);
    screen::say(format_args!("skipped {} of virtual time in {counts}", time(skipped)));

    let mut slow: Vec<_> =
        entries.iter().filter_map(|entry| Some((entry, entry.reason.as_ref()?))).collect();
    slow.sort_by_key(|(entry, _)| Reverse(entry.real));
    if !slow.is_empty() {
        screen::say(format_args!("{} still took real time:", slow.len()));
    }
    for (Entry { real, name, .. }, reason) in slow {
        screen::err(format!("{:9.2}s  {}: {reason}\n", real.as_secs_f64(), Plain(name)));
    }

    let traced = entries.iter().filter(|entry| entry.traced).count();
    if let Some(pattern) =
        std::env::var_os(synctest_options::variable("trace")).filter(|_| traced > 0)
    {
        let folder = Path::new(&pattern).parent().unwrap_or(Path::new("")).display();
        screen::say(format_args!("wrote {} to {folder}", count(traced as u64, "timeline")));
    }
}
