//! From a seed that has failed to a report: its replay, its shrinking and the words for both.

use super::shrinking::{Attempt, Made, Shrunk, shrink};
use super::steering::{self, DESCRIBE};
use super::{Conclusion, Job, Search, Trial, Trials};
use crate::harness::files::SharedFile;
use crate::model::{MOST_SWITCHES, Switch};
use crate::report::count;
use std::io;
use std::time::{Duration, Instant};

/// The real time that shrinking may take.
const SHRINKING: Duration = Duration::from_secs(10);
/// A run with fewer switches is killed once it has taken this many times as long as the first, or a
/// second if that is more.
const SLOWEST: u32 = 10;
/// A longer list is of no use to a reader, and the seed repeats the run as well.
const MOST_REPORTED: usize = 50;

const DID_NOT_REPEAT: &str = "but the failure did not repeat when replayed.\n\
    The test depends on something that no seed fixes, such as real time, or a file or port that \
    schedules share. SYNCTEST_JOBS=1 runs them one at a time.";

/// Replays and shrinks `failure`, which is the run of `seed`.
pub fn explain<T: Trials>(
    search: &Search,
    trials: &T,
    seed: u64,
    failure: T::Run,
) -> io::Result<Conclusion<T::Run>> {
    let place = seed.wrapping_sub(search.first) + 1;
    let found = format!("synctest: seed {seed} failed, as schedule {place} of {}", search.count);
    let conclusion = |run, finding, switches| Conclusion {
        seed,
        run,
        finding: Some(finding),
        switches,
        notice: None,
    };
    let repeated = format!("{found}, and failed again when replayed.");

    let mut remark = String::new();
    if let Some(symptom) = trials.judge(&failure).symptom.filter(|_| seed != 0) {
        match minimise(trials, seed, &symptom)? {
            Some(Minimal { run, switches, words }) => {
                return Ok(conclusion(run, format!("{repeated}\n\n{words}"), Some(switches)));
            }
            None => remark = "\nIts schedule could not be shrunk to a few switches.".into(),
        }
    }
    let replay = trials.run(&Trial { seed, is_shown: true, ..Trial::default() })?;
    Ok(match trials.judge(&replay).symptom {
        Some(_) => conclusion(replay, repeated + &remark, None),
        None => conclusion(failure, format!("{found}, {DID_NOT_REPEAT}"), None),
    })
}

/// A run that has failed by a few switches.
struct Minimal<Run> {
    run: Run,
    /// The variable that repeats it, and the paragraph that describes it.
    switches: String,
    words: String,
}

fn minimise<T: Trials>(
    trials: &T,
    seed: u64,
    symptom: &str,
) -> io::Result<Option<Minimal<T::Run>>> {
    let (mut journal, mut job, began) = (SharedFile::new()?, trials.start_job()?, Instant::now());
    let path = journal.path().display().to_string();
    let fails = |run: &T::Run| trials.judge(run).symptom.as_deref() == Some(symptom);
    let mut run = |switches: Option<&[Switch]>, limit: Duration| {
        let (switches, limit) = (switches.map(steering::text), Some(limit));
        let run = job.run(&Trial {
            seed,
            switches,
            journal: Some(path.clone()),
            is_shown: false,
            limit,
        })?;
        let noted =
            String::from_utf8_lossy(&journal.take()?).lines().filter_map(Made::parse).collect();
        io::Result::Ok(if fails(&run) { Attempt::Failed(noted) } else { Attempt::Differed })
    };
    let Attempt::Failed(recorded) = run(None, SHRINKING)? else { return Ok(None) };
    let recorded: Vec<_> = recorded.into_iter().map(|made| made.switch).collect();
    let limit = (began.elapsed() * SLOWEST).max(Duration::from_secs(1));
    let shrunk = shrink(&recorded, |switches| match SHRINKING.checked_sub(began.elapsed()) {
        None => Ok(Attempt::OutOfTime),
        Some(_) if switches.len() > MOST_SWITCHES => Ok(Attempt::Differed),
        Some(left) => run(Some(switches), limit.min(left)),
    })?;
    if shrunk.switches.len() > MOST_REPORTED {
        return Ok(None);
    }

    let (switches, described) =
        (steering::text(&shrunk.switches), Some(format!("{DESCRIBE}{path}")));
    let trial = Trial {
        seed,
        switches: Some(switches.clone()),
        journal: described,
        is_shown: true,
        limit: None,
    };
    let run = trials.run(&trial)?;
    let words = words(&shrunk, recorded.len(), &String::from_utf8_lossy(&journal.take()?));
    Ok(fails(&run).then_some(Minimal { run, switches, words }))
}

/// `descriptions` ends each with a NUL.
fn words(shrunk: &Shrunk, recorded: usize, descriptions: &str) -> String {
    const PLAIN: &str = "each thread runs until it blocks, and they take turns in order";
    let needed = shrunk.switches.len();
    let of = if needed == 1 { "1 switch".to_owned() } else { format!("{needed} switches") };
    let mut text = match (needed, shrunk.is_finished) {
        (0, _) => return format!("The failure needs no switch: it also comes when {PLAIN}."),
        (_, true) => format!("The failure needs {of}, of the {recorded} that the seed made."),
        (_, false) => {
            let time = count(SHRINKING.as_secs(), "second");
            format!("Shrinking stopped after {time}, at {of} of the {recorded} that the seed made.")
        }
    };
    text += &format!("\nOtherwise {PLAIN}.");
    for (index, description) in descriptions.split_terminator('\0').enumerate() {
        text += &format!("\n  {}. {description}", index + 1);
    }
    text
}
