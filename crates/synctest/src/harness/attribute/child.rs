//! The child's side: running the body in place of the rest of libtest.

use super::{Test, signals};
use crate::config::Config;
use crate::engine::{self, Process};
use crate::harness::files::{self, check};
use crate::harness::in_process::{last_words, totals_of};
use crate::harness::launch::adopt;
use crate::harness::protocol::{Body, Stage, Status};
use crate::harness::search::server;
use crate::harness::trace::Destination;
use crate::harness::{addresses, environment, libtest, settings};
use std::any::Any;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::panic;
use std::process::{self, ExitCode};
use synctest_options::Options;

/// Carries out `orders`, reports in the file `status`, and ends the process.
pub fn run(test: &Test<'_>, orders: &Body, status: RawFd) -> ! {
    if let Err(error) = work(test, orders, status) {
        files::say(libc::STDERR_FILENO, format_args!("synctest: in the test's process: {error}"));
        process::exit(libtest::FAILED);
    }
    engine::exit(0)
}

fn work(test: &Test<'_>, orders: &Body, status: RawFd) -> io::Result<()> {
    // SAFETY: each descriptor of the orders comes here once, since `run` never returns.
    let adopt = |fd| unsafe { adopt(fd) };
    undo_launch(orders, orders.stdout.map(adopt).transpose()?)?;
    let (notices, status) = (adopt(orders.notices)?.into_raw_fd(), adopt(status)?);
    [notices, status.as_raw_fd()].into_iter().for_each(engine::protect);
    let configure = |seed| {
        let options = Options { seed: Some(seed), ..test.options.clone() };
        let mut config =
            Config { entropy: orders.entropy, notices, ..settings::config(&options, test.name, 0) };
        // A command's bubble may have the same name and seed.
        config.steering.bubble ^= 1 + test.earlier;
        config
    };
    let Some(socket) = orders.server else {
        let config = configure(orders.seed);
        Status::at(Stage::Started).send(&status)?;
        return run_body(test, &config).send(&status);
    };
    engine::prepare();
    #[cfg(sanitizer)]
    super::leaks::before_forks();
    let may_rewind = cfg!(all(target_arch = "x86_64", not(sanitizer)));
    // SAFETY: the only other thread is libtest's, which waits for this one.
    let fork = unsafe { server::serve(adopt(socket)?, may_rewind) }?;
    Status::at(Stage::Started).send(&status)?;
    let config = Config { trace: false, ..configure(fork.request.trial.seed) };
    #[cfg(target_arch = "x86_64")]
    if let Some((socket, progress)) = &fork.rewinding {
        return super::rewinding::run(test, &config, socket, progress)?.send(&status);
    }
    run_body(test, &config).send(&status)
}

/// Undoes what the parent did only to start this process.
fn undo_launch(orders: &Body, stdout: Option<File>) -> io::Result<()> {
    // SAFETY: libtest's main thread only waits for this one, so nothing reads the environment.
    unsafe { std::env::remove_var(environment::ORDERS) };
    addresses::randomise(orders.randomises);
    signals::block_only(orders.blocked);
    let stdout = stdout.as_ref().map_or(libc::STDERR_FILENO, File::as_raw_fd);
    // SAFETY: it replaces standard output, which stays open.
    check(unsafe { libc::dup2(stdout, libc::STDOUT_FILENO) }).map(drop)
}

/// The payload that stands for a body's `Err` or failing `ExitCode`.
struct ReturnedError;

/// Runs the body in a bubble that has this process to itself.
pub fn run_body(test: &Test<'_>, config: &Config) -> Status {
    let pattern = test.options.trace.as_deref().filter(|_| config.trace);
    let trace = pattern.map(|pattern| Destination::new(pattern, test.name, test.earlier));
    let body = test.body;
    // The engine keeps the last events of a body that unwinds.
    let unwind_on_error = move || {
        if body() != ExitCode::SUCCESS {
            panic::resume_unwind(Box::new(ReturnedError));
        }
    };
    let outcome = engine::supervise(config, Process::Own, unwind_on_error);
    let totals = totals_of(&outcome);
    // The stage is `None` for a failure that is not the body's own panic.
    let (mut stage, mut report, timeline) = match outcome {
        Ok((Ok(()), ending)) => (Some(Stage::Ended), String::new(), ending.timeline),
        Ok((Err(payload), mut ending)) => {
            if let Some(timeline) =
                ending.timeline.as_mut().filter(|_| payload.is::<ReturnedError>())
            {
                timeline.forget_last_panic();
            }
            (panicked(&*payload), last_words(&ending), ending.timeline)
        }
        Err(failure) => (None, failure.to_string(), Some(*failure.timeline)),
    };
    if let (Some(trace), Some(timeline)) = (trace, timeline)
        && let Err(message) = trace.save(&timeline, config.notices)
    {
        (stage, report) = (None, format!("{report}\n\n{message}").trim_start().to_owned());
    }
    match stage {
        Some(stage) => Status { totals, last_words: report, ..Status::at(stage) },
        None => Status { totals, ..Status::at(Stage::Failed(report)) },
    }
}

fn panicked(payload: &(dyn Any + Send)) -> Option<Stage> {
    let literal = payload.downcast_ref::<&str>().map(|&text| text.to_owned());
    let message = literal.or_else(|| payload.downcast_ref::<String>().cloned());
    (!payload.is::<ReturnedError>()).then_some(Stage::Panicked(message))
}
