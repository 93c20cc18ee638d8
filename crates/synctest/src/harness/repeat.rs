//! The shell command that repeats a run.

use super::search::steering::SWITCHES;
use super::{libtest, settings};
use std::path::Path;
use std::{env, fs};
use synctest_options::{Options, variable};

/// What a run was given that neither its source nor its environment gives.
#[derive(Clone, Copy, Debug, Default)]
pub struct Drawn {
    /// The seed that a search chose.
    pub seed: Option<u64>,
    /// What replays the entropy of bubbles with no seed.
    pub entropy: Option<u64>,
}

/// The command that runs `test` again, or the whole program if there is no test.
pub fn command(test: Option<&str>, drawn: Drawn) -> Option<String> {
    let program = env::current_exe().ok()?;
    let mut words = cargo("test", &program).filter(|_| test.is_some()).unwrap_or_default();
    if words.is_empty() {
        let path = program.to_str()?;
        // rustdoc deletes a doctest's program once it has run.
        if path.contains("/rustdoctest") {
            return None;
        }
        words.push(path.to_owned());
    }
    match test {
        Some(name) => words.extend(libtest::select(name).into_iter().map(str::to_owned)),
        None => words.extend(env::args_os().skip(1).map(|word| word.to_string_lossy().into())),
    }
    line(drawn, &words)
}

/// `words` as a shell command, after the variables that change a run.
pub fn line(drawn: Drawn, words: &[String]) -> Option<String> {
    let mut line = String::new();
    let changes_the_run = |name: &&str| !["schedules", "trace"].contains(name);
    for name in Options::NAMES.into_iter().filter(changes_the_run) {
        let variable = variable(name);
        let seed = drawn.seed.filter(|_| name == "seed").map(|seed| seed.to_string());
        if let Some(value) = seed.or(env::var(&variable).ok()).filter(|value| !value.is_empty()) {
            line += &format!("{variable}={} ", shlex::try_quote(&value).ok()?);
        }
    }
    if let Some(switches) = env::var(SWITCHES).ok().filter(|value| !value.is_empty()) {
        line = with_switches(Some(&switches), line);
    }
    line.extend(drawn.entropy.map(|entropy| format!("{}={entropy:#x} ", settings::ENTROPY)));
    Some(line + &shlex::try_join(words.iter().map(String::as_str)).ok()?)
}

/// `command`, for a run that makes these switches in place of its seed's.
pub fn with_switches(switches: Option<&str>, command: String) -> String {
    // They have been parsed or printed as numbers, which need no quotes.
    switches.map(|switches| format!("{SWITCHES}={switches} ")).unwrap_or_default() + &command
}

/// `cargo SUBCOMMAND ... --`, with the arguments that select `program`, if cargo started it.
pub fn cargo(subcommand: &str, program: &Path) -> Option<Vec<String>> {
    let package = env::var("CARGO_PKG_NAME").ok()?;
    let mut words = ["cargo", subcommand, "-p", &package].map(str::to_owned).to_vec();
    words.extend(build_arguments(program, &package).unwrap_or_default());
    words.push("--".to_owned());
    Some(words)
}

/// The target, features and profile that `program` was built with.
///
/// Nothing in a test's environment gives them, but cargo keeps them in
/// `PROFILE/.fingerprint/PACKAGE-HASH/test-KIND-TARGET.json` for `PROFILE/deps/CRATE-HASH`.
/// Without them the command still finds the test, by trying each of the package's targets.
fn build_arguments(program: &Path, package: &str) -> Option<Vec<String>> {
    let (_, hash) = program.file_name()?.to_str()?.rsplit_once('-')?;
    let profile = program.parent()?.parent()?;
    let folder = profile.join(format!(".fingerprint/{package}-{hash}"));
    let unit = fs::read_dir(&folder).ok()?.flatten().find_map(|entry| {
        Some(entry.file_name().to_str()?.strip_prefix("test-")?.strip_suffix(".json")?.to_owned())
    })?;
    let mut words = match unit.split_once('-')? {
        ("lib", _) => vec!["--lib".to_owned()],
        ("integration", test) => vec!["--test".to_owned(), test.strip_prefix("test-")?.to_owned()],
        (kind, target) => vec![format!("--{kind}"), target.to_owned()],
    };

    let record = fs::read_to_string(folder.join(format!("test-{unit}.json"))).ok()?;
    let features = list(&record, "features")?;
    if !features.contains(&"default") && list(&record, "declared_features")?.contains(&"default") {
        words.push("--no-default-features".to_owned());
    }
    let features: Vec<_> = features.into_iter().filter(|&feature| feature != "default").collect();
    for feature in features {
        words.extend(["--features".to_owned(), feature.to_owned()]);
    }

    match profile.file_name()?.to_str()? {
        "debug" => {}
        "release" => words.push("--release".to_owned()),
        other => words.extend(["--profile".to_owned(), other.to_owned()]),
    }
    let triple = profile.parent()?.file_name()?.to_str()?;
    if triple.ends_with("-linux-gnu") {
        words.extend(["--target".to_owned(), triple.to_owned()]);
    }
    Some(words)
}

/// The names in `"KEY":"[\"a\", \"b\"]"`. A feature's name needs no escapes.
fn list<'a>(record: &'a str, key: &str) -> Option<Vec<&'a str>> {
    let (names, _) = record.split_once(&format!("\"{key}\":\"["))?.1.split_once(']')?;
    Some(names.split("\\\"").skip(1).step_by(2).collect())
}
