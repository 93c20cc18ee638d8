//! The two variables by which a search steers a run beyond its seed.

use crate::harness::settings::stable_hash;
use crate::model::{Journal, MOST_SWITCHES, Steering, Switch};
use std::ffi::CString;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use synctest_options::{Options, read_variable};

/// The switches that a run makes in place of its seed's. A repeat command has it.
pub const SWITCHES: &str = "SYNCTEST_SWITCHES";
/// The file in which a run notes its switches for a search.
pub const JOURNAL: &str = "SYNCTEST_JOURNAL";
/// Comes before the journal's path if the run is to describe them.
pub const DESCRIBE: &str = "describe:";

const NONE: &str = "none";

/// The value of [`SWITCHES`].
pub fn text(switches: &[Switch]) -> String {
    let words: Vec<_> = switches.iter().map(Switch::to_string).collect();
    if words.is_empty() { NONE.to_owned() } else { words.join(",") }
}

fn parse(text: &str) -> Result<Vec<Switch>, String> {
    let words = text.split(',').filter(|_| text != NONE);
    let switches = words.map(Switch::parse).collect::<Option<Vec<_>>>();
    let switches = switches.filter(|switches| switches.len() <= MOST_SWITCHES);
    switches.ok_or_else(|| "expected the list that a search has printed".to_owned())
}

/// Checks [`SWITCHES`] against the other variables. It repeats one run, so it turns a search off, by
/// setting `schedules` to `no_search`.
pub fn check(mut options: Options, no_search: Option<u64>) -> Result<Options, String> {
    if read_variable(SWITCHES, parse)?.is_some() {
        if options.seed.unwrap_or(0) == 0 {
            return Err(format!("{SWITCHES} needs the SYNCTEST_SEED that was printed with it"));
        }
        options.schedules = no_search;
    }
    Ok(options)
}

/// What the variables ask of this process's next bubble.
#[cold]
pub fn next(seed: u64, name: &str) -> Steering {
    static BUBBLES: AtomicU64 = AtomicU64::new(0);
    let journal = |text: &str| {
        let path = text.strip_prefix(DESCRIBE);
        let name = CString::new(path.unwrap_or(text)).map_err(|error| error.to_string())?;
        Ok(Journal { path: Box::leak(name.into_boxed_c_str()), describes: path.is_some() })
    };
    let switches = read_variable(SWITCHES, parse).ok().flatten().map(|switches| &*switches.leak());
    let journal = read_variable(JOURNAL, journal).ok().flatten();
    if switches.is_none() && journal.is_none() {
        return Steering::NONE;
    }
    let bubble = stable_hash(&format!("{seed} {} {name}", BUBBLES.fetch_add(1, Relaxed)));
    Steering { switches, journal, bubble, ..Steering::NONE }
}
