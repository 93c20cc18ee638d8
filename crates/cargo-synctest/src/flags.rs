//! The flags that both commands take: one for each option of a bubble, and the timeout.

use anyhow::{Error, Result};
use std::env;
use std::time::Duration;
use synctest::__private::search::steering;
use synctest_options::{Options, parse, read_variable, variable};

/// The flags as text. Each becomes its `SYNCTEST_` variable, which every later process inherits.
#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Options (each is also a variable, such as SYNCTEST_TIME_LIMIT)")]
pub struct Flags {
    /// How the clock moves between jumps: exact, ticking or real
    #[arg(long, value_parser = checked(parse::clock))]
    clock: Option<String>,

    /// What the calendar reads at the start, such as 2017-02-28T10:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = checked(parse::start))]
    start: Option<String>,

    /// Fail past this much virtual time, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = checked(parse::duration))]
    time_limit: Option<String>,

    /// Let the clock jump once an outside process, socket or pipe has been silent this long, such as 200ms
    #[arg(long, value_name = "DURATION", value_parser = checked(parse::duration))]
    outside_patience: Option<String>,

    /// Delay the program's own TCP and UDP by this much each way, such as 50ms or 0ms..80ms
    #[arg(long, value_name = "DURATION", value_parser = checked(parse::latency))]
    latency: Option<String>,

    /// Where child processes run: inside the bubble, or outside on real time [default: inside]
    #[arg(long, value_name = "WHERE", value_parser = checked(parse::children))]
    children: Option<String>,

    /// Fail if a thread or a child process is still there at exit
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_name = "BOOL", value_parser = checked(parse::switch))]
    deny_leaks: Option<String>,

    /// Fix the order of threads and all entropy; with --schedules, the first seed to try
    #[arg(long, value_name = "N", value_parser = checked(parse::seed))]
    seed: Option<String>,

    /// Try this many seeds on all cores, and report the lowest that fails
    #[arg(long, value_name = "N", value_parser = checked(parse::count))]
    schedules: Option<String>,

    /// Write the timeline: .json for Perfetto, or .svg
    #[arg(long, value_name = "FILE", value_parser = checked(parse::trace))]
    trace: Option<String>,

    /// Stop a run after this much real time, or never with 0 [default for a test or a search:
    /// 2m with no sign of work, 15m in all]
    #[arg(long, value_name = "DURATION", value_parser = checked(parse_timeout))]
    timeout: Option<String>,
}

/// The flags over the environment.
pub struct Settings {
    pub options: Options,
    /// Zero means never.
    pub timeout: Option<Duration>,
}

fn checked<T>(
    parse: fn(&str) -> Result<T, String>,
) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |text| parse(text).map(|_| text.to_owned())
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let never = ["0", "none", "never", "off"].contains(&text.trim().to_lowercase().as_str());
    if never { Ok(Duration::ZERO) } else { parse::duration(text) }
}

impl Flags {
    /// Exports the flags and reads the result. Call it before starting a thread.
    pub fn apply(&self) -> Result<Settings> {
        let flags = [
            ("clock", &self.clock),
            ("start", &self.start),
            ("time_limit", &self.time_limit),
            ("outside_patience", &self.outside_patience),
            ("latency", &self.latency),
            ("children", &self.children),
            ("deny_leaks", &self.deny_leaks),
            ("seed", &self.seed),
            ("schedules", &self.schedules),
            ("trace", &self.trace),
            ("timeout", &self.timeout),
        ];
        for (name, text) in flags.iter().filter_map(|(name, text)| Some((name, text.as_ref()?))) {
            // SAFETY: the process has one thread.
            unsafe { env::set_var(variable(name), text) };
        }
        let mut options =
            Options::from_env().and_then(|all| steering::check(all, None)).map_err(Error::msg)?;
        if let Some(trace) = &mut options.trace {
            // Cargo runs each test in its package's folder.
            *trace = std::path::absolute(&trace)?;
            // SAFETY: the process has one thread.
            unsafe { env::set_var(variable("trace"), trace) };
        }
        let timeout = read_variable(&variable("timeout"), parse_timeout).map_err(Error::msg)?;
        Ok(Settings { options, timeout })
    }
}
