//! Keeps the score of a binary's tests, and prints it in the format that was asked for.

use super::arguments::Format;
use super::{Arguments, Finished, Totals, Verdict, json, text};
use crate::screen::out;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

pub struct Printer<'a> {
    arguments: &'a Arguments,
    began: Instant,
    totals: Totals,
    marks: text::Marks,
    log: Option<File>,
    successes: Vec<Finished>,
    failures: Vec<Finished>,
}

impl<'a> Printer<'a> {
    pub fn start(arguments: &'a Arguments, count: usize, filtered_out: usize) -> Result<Self> {
        let create = |path| File::create(path).with_context(|| format!("cannot write {path:?}"));
        let log = arguments.logfile.as_ref().map(create).transpose()?;
        out(match arguments.format() {
            Format::Json => json::opening(count, arguments.shuffle_seed),
            _ => text::opening(count, arguments.shuffle_seed),
        })?;
        Ok(Self {
            arguments,
            began: Instant::now(),
            totals: Totals { filtered_out, ..Totals::default() },
            marks: text::Marks::new(count),
            log,
            successes: Vec::new(),
            failures: Vec::new(),
        })
    }

    pub fn started(&self, name: &str) -> Result<()> {
        if self.arguments.format() == Format::Json {
            out(json::event(name, "started"))?;
        }
        Ok(())
    }

    pub fn slow(&self, name: &str, after: Duration) -> Result<()> {
        Ok(out(match self.arguments.format() {
            Format::Json => json::event(name, "timeout"),
            _ => format!("test {name} has been running for over {} seconds\n", after.as_secs()),
        })?)
    }

    pub fn finished(&mut self, test: Finished) -> Result<()> {
        out(match self.arguments.format() {
            Format::Pretty => text::line(&test, self.arguments.report_time),
            Format::Terse => self.marks.next(&test),
            Format::Json => json::finished(&test, self.arguments),
        })?;
        if let Some(log) = &mut self.log {
            writeln!(log, "{} {}", json::word(&test.verdict), test.name)?;
        }
        match test.verdict {
            Verdict::Passed => {
                self.totals.passed += 1;
                self.successes.extend(self.arguments.show_output.then_some(test));
            }
            Verdict::Failed(_) => {
                self.totals.failed += 1;
                self.failures.push(test);
            }
            Verdict::Ignored(_) => self.totals.ignored += 1,
        }
        Ok(())
    }

    /// Returns whether no test failed.
    pub fn finish(mut self) -> Result<bool> {
        self.totals.real = self.began.elapsed();
        if self.arguments.format() == Format::Json {
            out(json::closing(&self.totals))?;
        } else {
            if self.arguments.show_output {
                out(text::section("successes", &self.successes))?;
            }
            if !self.failures.is_empty() {
                out(text::section("failures", &self.failures))?;
            }
            out(text::closing(&self.totals))?;
        }
        Ok(self.failures.is_empty())
    }
}
