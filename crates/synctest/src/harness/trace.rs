//! Where timelines go, so that no bubble overwrites another's.

use super::{files, libtest, settings};
use crate::report::{Plain, Timeline};
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{collections::BTreeMap, env, thread};

/// The longest label in a file name, in bytes. File systems allow 255 for the whole name.
const LONGEST_LABEL: usize = 150;

/// `out/t.svg` becomes `out/t-PROGRAM-TEST.svg`, with `-2`, `-3` and so on for a test's later
/// bubbles. `earlier` counts the ones before this.
pub fn file_name(pattern: &Path, program: &Path, test: &str, earlier: u64) -> PathBuf {
    let label = format!("{}-{test}", program.file_name().unwrap_or_default().to_string_lossy());
    let portable = |c: char| if c.is_alphanumeric() || "_-.".contains(c) { c } else { '_' };
    let dotted = label.replace("::", ".");
    let mut safe: String = dotted.chars().map(portable).collect();
    while safe.len() > LONGEST_LABEL {
        safe.pop();
    }
    if safe != dotted {
        safe += &format!("-{:016x}", settings::stable_hash(&label));
    }
    if earlier > 0 {
        safe += &format!("-{}", earlier + 1);
    }
    let mut name = pattern.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{safe}."));
    name.push(pattern.extension().unwrap_or_default());
    pattern.with_file_name(name)
}

/// The file that one bubble's timeline will go to.
pub(super) struct Destination {
    path: PathBuf,
    title: String,
}

impl Destination {
    /// For a bubble of `test`. It is chosen first, since the body may change directory.
    pub fn new(pattern: &Path, test: &str, earlier: u64) -> Self {
        let path = file_name(pattern, &env::current_exe().unwrap_or_default(), test, earlier);
        Self { path: std::path::absolute(&path).unwrap_or(path), title: test.to_owned() }
    }

    /// For the next bubble that the calling thread starts in this process.
    pub fn next(pattern: &Path) -> Self {
        static BUBBLES: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());
        // Every doctest is a program of the same name.
        let by_process = || format!("process-{}", std::process::id());
        let name = libtest::test_name(&thread::current()).map_or_else(by_process, str::to_owned);
        let mut bubbles = BUBBLES.lock().unwrap_or_else(PoisonError::into_inner);
        let count = bubbles.entry(name.clone()).or_default();
        *count += 1;
        Self::new(pattern, &name, *count - 1)
    }

    /// Writes the file, and says where on `notices`.
    pub fn save(&self, timeline: &Timeline, notices: RawFd) -> Result<(), String> {
        let path = self.path.to_string_lossy();
        let path = Plain(&path);
        let saved = timeline.save(&self.path, &self.title);
        saved.map_err(|error| format!("synctest: cannot write the timeline to {path}: {error}"))?;
        files::say(notices, format_args!("synctest: wrote the timeline to {path}"));
        Ok(())
    }
}
