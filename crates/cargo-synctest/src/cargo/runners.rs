//! Finds the targets that cargo will run tests for, and the runners that the user has for them.

use crate::screen;
use anyhow::{Context, Result, ensure};
use cargo_config2::{Config, TargetTriple};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use toml::{Table, Value};

/// The first cargo that gives doctests to the target runner.
const RUNS_DOCTESTS: u32 = 89;

pub struct Runners {
    pub cargo: OsString,
    /// The arguments, less any `--config` that would override this program as the runner.
    pub arguments: Vec<OsString>,
    /// Each target's `CARGO_TARGET_<TRIPLE>_RUNNER`, and the user's runner for it.
    pub by_variable: BTreeMap<String, Vec<OsString>>,
}

impl Runners {
    pub fn find(arguments: &[OsString]) -> Result<Self> {
        let config = Config::load().context("cannot read cargo's configuration")?;
        let mut given = Given::read(arguments)?;
        // Tests of procedural macros run on the host, whatever the target.
        let mut targets =
            config.build_target_for_config(given.targets.iter().map(String::as_str))?;
        targets.push(TargetTriple::from(config.host_triple()?.to_owned()));

        let mut by_variable = BTreeMap::new();
        for target in targets {
            let configured = config.runner(&target)?.map(|runner| {
                [runner.path.into_os_string()].into_iter().chain(runner.args).collect()
            });
            let runner = given.runners.remove(target.triple()).or(configured);
            let triple = target.triple().to_uppercase().replace(['-', '.'], "_");
            by_variable
                .entry(format!("CARGO_TARGET_{triple}_RUNNER"))
                .or_insert(runner.filter(|words| !is_synctest(words)).unwrap_or_default());
        }
        if config.cargo_version()?.minor < RUNS_DOCTESTS {
            screen::say(format_args!("before cargo 1.{RUNS_DOCTESTS}, doctests run on real time"));
        }
        Ok(Self { cargo: config.cargo().to_owned(), arguments: given.arguments, by_variable })
    }
}

/// A user of nextest may have made one of these commands the runner already.
fn is_synctest(runner: &[OsString]) -> bool {
    let mut names = runner.iter().take(2).filter_map(|word| Path::new(word).file_name());
    names.any(|name| name == "synctest" || name == "cargo-synctest")
}

/// What the command line says. cargo-config2 reads only files and variables.
#[derive(Default)]
struct Given {
    arguments: Vec<OsString>,
    targets: Vec<String>,
    runners: BTreeMap<String, Vec<OsString>>,
}

impl Given {
    fn read(arguments: &[OsString]) -> Result<Self> {
        let mut given = Self::default();
        let mut rest = arguments;
        while let Some(first) = rest.first().filter(|&word| word != "--") {
            let text = first.to_string_lossy();
            let (flag, value, length) = match (text.split_once('='), rest.get(1)) {
                (Some((flag, value)), _) => (flag, value.into(), 1),
                (_, Some(value)) if text == "--target" || text == "--config" => {
                    (&*text, value.to_string_lossy(), 2)
                }
                _ => ("", "".into(), 1),
            };
            let words;
            (words, rest) = rest.split_at(length);
            match flag {
                "--target" => given.targets.push(value.into()),
                "--config" if given.take_config(&value)? => continue,
                _ => {}
            }
            given.arguments.extend_from_slice(words);
        }
        given.arguments.extend_from_slice(rest);
        Ok(given)
    }

    /// Whether it sets a target's runner. What does not parse is left for cargo to complain of.
    fn take_config(&mut self, value: &str) -> Result<bool> {
        let file = std::fs::read_to_string(value).ok();
        let config: Table = file.as_deref().unwrap_or(value).parse().unwrap_or_default();
        let build_targets = config.get("build").and_then(|build| build.get("target"));
        self.targets.extend(build_targets.into_iter().flat_map(words));

        let targets = config.get("target").and_then(Value::as_table).into_iter().flatten();
        let mut found = false;
        for (target, runner) in targets.filter_map(|(name, keys)| Some((name, keys.get("runner")?)))
        {
            ensure!(
                file.is_none() && !target.starts_with("cfg("),
                "cannot use the runner in `--config {value}`: set it in .cargo/config.toml, or \
                 with `--config target.TRIPLE.runner=...`"
            );
            self.runners.insert(target.clone(), words(runner).map(OsString::from).collect());
            found = true;
        }
        Ok(found)
    }
}

/// Cargo takes a list of words as an array, or as one string.
fn words(value: &Value) -> impl Iterator<Item = String> {
    let items = value.as_array().into_iter().flatten().filter_map(Value::as_str);
    items.chain(value.as_str().unwrap_or_default().split_whitespace()).map(str::to_owned)
}
