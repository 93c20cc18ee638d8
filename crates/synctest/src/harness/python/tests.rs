//! The pytest plugin's tests. They share one ambient bubble, so that they can share fixtures and
//! their threads, and the bubble is [retuned](retune) for each.

use super::failures::{self, Failures};
use super::{State, with_state};
use crate::config::{Clock, Config};
use crate::engine::life::retune::{self, Purpose};
use crate::engine::life::{descendants, rescue};
use crate::engine::{self, Handle, with_engine};
use crate::event::{ThreadNumber, Wait};
use crate::harness::search::Search;
use crate::harness::trace::Destination;
use crate::harness::{ambient, settings};
use crate::model::{Scale, nanoseconds};
use crate::report::{Cause, Failure, Plain};
use crate::sys::real_alarm::RealAlarm;
use crate::sys::{kernel, processes};
use std::time::{Duration, SystemTime};
use synctest_options::{Options, Start};

const OUTSIDE: &str = "the thread that runs the tests is not in a bubble";
const IN_CHILD: &str = "this pytest is a child process in a bubble, whose clock is not its own to \
    set. Start it without `synctest run`, or with the option children=outside";

/// Ten years. Python's monotonic clock ends after 292, and all the tests share it. Without a limit,
/// one test that hangs beside a slow timer or a huge timeout would use it up.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(10 * 31_557_600);

pub(super) struct Session {
    /// The bubble's options between tests.
    pub config: Config,
    /// The signal that interrupts the main thread.
    pub signal: i32,
    /// The descriptor on which the test runner gets its orders.
    pub channel: Option<i32>,
    /// The threads that failed tests have left behind. The main one stands for a process.
    abandoned: Vec<ThreadNumber>,
    pub alarm: Option<RealAlarm>,
}

pub(super) struct Test {
    name: &'static str,
    /// What the clock read at its start, and what the program's calendar read.
    origin: Duration,
    calendar: SystemTime,
    /// Threads with higher numbers are the test's own.
    last_older: ThreadNumber,
    /// The older threads that have nothing to do with it, unless they wake.
    bystanders: Vec<ThreadNumber>,
    channel: Option<i32>,
    trace: Option<Destination>,
}

/// What the plugin needs to know of a test's options.
#[repr(C)]
pub struct Plan {
    pub seed: u64,
    pub schedules: u64,
    pub jobs: u64,
    pub is_exact: bool,
}

impl Plan {
    pub fn of(options: &Options) -> Result<Self, String> {
        let (seed, schedules) = (options.seed.unwrap_or(0), options.schedules.unwrap_or(1));
        let is_exact = options.clock.unwrap_or_default() == Clock::Exact;
        Ok(Self { seed, schedules, jobs: Search::new(seed, schedules)?.jobs, is_exact })
    }
}

/// The program is a test runner. If its clock is real, the bubble stands by until the first test. A
/// program that runs pytest more than once has one session.
pub fn begin_session(signal: i32, channel: Option<i32>) {
    with_state(|handle, state| {
        if state.session.is_some() {
            return;
        }
        let config = retune::config(handle);
        if config.clock == Clock::Real {
            retune::retune(handle, &Config { start: real_calendar(), ..config }, Purpose::Program);
        }
        state.session = Some(Session { config, signal, channel, abandoned: vec![], alarm: None });
    });
}

/// Whether a test may begin. One that runs pytest itself keeps its bubble for the tests inside.
pub fn may_begin() -> bool {
    with_state(|_, state| state.test.is_none()).unwrap_or(false)
}

/// Between tests, has children start as they would in a test with these options. With `None`, they
/// start as the program's own do again.
pub fn start_children_for(options: Option<&Options>) {
    with_state(|handle, state| {
        if let (Some(session), None) = (&state.session, &state.test) {
            let of_test = options.map(|options| options.children.unwrap_or_default());
            retune::set_children(handle, of_test.unwrap_or(session.config.children));
        }
    });
}

/// Starts the test called `name`. Its entropy is real if `fresh` is `None`, and is otherwise fixed by
/// that number, the seed and the name.
pub fn begin(name: &str, options: &Options, fresh: Option<u64>) -> Result<(), String> {
    if with_engine(|handle| handle.is_child()).ok_or(OUTSIDE)? {
        return Err(IN_CHILD.into());
    }
    with_engine(retune::let_others_run);
    let prepared = with_state(|handle, state| {
        let channel = state.session.as_ref()?.channel;
        channel.inspect(|&fd| retune::set_aside(handle, fd, true));
        Some(channel)
    });
    let channel = prepared.flatten().ok_or(OUTSIDE)?;
    retune::reach_whole_second();
    with_state(|handle, state| {
        let name = &*String::leak(name.into());
        let mut config = settings::config(options, name, fresh.unwrap_or(0));
        if options.start == Some(Start::Now) {
            config.start = real_calendar();
        }
        (config.entropy, config.name) = (fresh.and(config.entropy), Some(name));
        // The interpreter's own atomics depend on its caches, so a schedule would not replay.
        config.steering.skips_operations = true;
        state.failures = Failures::default();
        state.test = Some(Test {
            name,
            origin: Duration::from_nanos(handle.model().now()),
            calendar: handle.model().time.read(Scale::Calendar).into(),
            last_older: members(handle).max().unwrap_or(0),
            bystanders: state.session.iter().flat_map(|own| own.abandoned.clone()).collect(),
            channel,
            trace: options.trace.as_ref().map(|pattern| Destination::new(pattern, name, 0)),
        });
        retune::retune(handle, &config, Purpose::Test);
        renew_limits(handle);
    });
    Ok(())
}

/// Gives the running test the whole of its limits from now on.
pub(super) fn renew_limits(handle: &mut Handle) {
    let time_limit = retune::config(handle).time_limit;
    rescue::renew_limits(handle, time_limit);
    if time_limit.is_none() {
        rescue::limit_time(handle, DEFAULT_TIME_LIMIT);
    }
}

/// The report of the running test's deadlock or limit, if it has had one.
pub fn failure() -> Option<String> {
    with_state(|_, state| state.failures.first.as_ref().map(Failure::to_string))?
}

/// Why the running test may not replay.
pub fn replay_warning() -> Option<String> {
    with_engine(|handle| rescue::record(handle).0.replay_warning())?
}

/// Ends the test. The error is the report of its leftovers, or says why it has no timeline.
pub fn end() -> Result<(), String> {
    let leak = find_leak();
    with_engine(retune::let_others_run);
    let saved = with_state(|handle, state| {
        let (Some(session), Some(test)) = (&mut state.session, state.test.take()) else {
            return Ok(());
        };
        let failure = std::mem::take(&mut state.failures).first;
        if failure.is_some() {
            session.abandoned.extend(members(handle).filter(|&number| number > test.last_older));
        }
        let saved = test.save_timeline(handle, failure);
        test.channel.inspect(|&fd| retune::set_aside(handle, fd, false));
        let config = &mut session.config;
        config.start = match config.clock {
            Clock::Real => real_calendar(),
            _ => test.calendar + Duration::from_nanos(handle.model().time.elapsed()),
        };
        // The program must not draw the same bytes again.
        config.entropy = config.entropy.map(|salt| salt.wrapping_add(1));
        retune::retune(handle, config, Purpose::Program);
        saved
    });
    leak.map_or(saved.unwrap_or(Ok(())), Err)
}

/// Under `deny_leaks`, the report of the test's threads and processes that outlive it.
fn find_leak() -> Option<String> {
    let is_checked = |handle: &mut Handle, state: &mut State| {
        retune::config(handle).deny_leaks && state.failures.first.is_none()
    };
    with_state(is_checked)?.then(engine::wait)??;
    with_state(|handle, state| {
        let (test, threads) = (state.test.as_ref()?, rescue::threads(handle));
        let new: Vec<_> = members(handle).filter(|&number| number > test.last_older).collect();
        new.first()?;
        let mut failure = *rescue::take_stock(handle, Cause::DeniedLeak);
        failure.threads.retain(|thread| new.contains(&thread.number));
        test.narrow(&mut failure);
        state.failures = Failures { first: Some(failure), threads, count: 1, is_rescuing: false };
        Some(())
    })??;
    failures::add_python_lines();
    failure()
}

/// The numbers of this process's threads, and of the main thread of each other process.
fn members(handle: &Handle) -> impl Iterator<Item = ThreadNumber> + use<> {
    let threads = rescue::threads(handle).into_iter().map(|thread| thread.0);
    threads.chain(rescue::processes(handle).into_iter().map(|process| process.0))
}

/// Kills the processes that failed tests have left, since their own cleanup may never have run. Until
/// now a later test might have needed one, as it does multiprocessing's resource tracker.
pub fn end_session() {
    with_state(|handle, state| {
        let abandoned = state.session.iter().flat_map(|session| &session.abandoned);
        let mut processes = rescue::processes(handle);
        processes.retain(|&(number, id)| id > 0 && abandoned.clone().any(|&one| one == number));
        for (_, id) in processes {
            descendants::signalling(handle, id, libc::SIGKILL, || {
                processes::kill(id, libc::SIGKILL)
            });
        }
    });
}

/// Has the session's signal sent after that much real time, in place of any earlier request.
pub fn set_alarm(after: Option<Duration>) -> Result<(), String> {
    let set = with_state(|_, state| {
        let Some(session) = &mut state.session else { return Ok(()) };
        let alarm = after.map(|after| RealAlarm::after(nanoseconds(after), session.signal));
        alarm.transpose().map(|alarm| session.alarm = alarm)
    });
    set.ok_or(OUTSIDE)?.map_err(|errno| {
        format!("cannot set a timer: {}", std::io::Error::from_raw_os_error(errno))
    })
}

fn real_calendar() -> SystemTime {
    kernel::read_clock(libc::CLOCK_REALTIME).into()
}

impl Test {
    pub fn label(&self) -> Plain<'_> {
        Plain(self.name)
    }

    /// Leaves out of a failure what is not the test's, and counts its times from the test's start.
    pub fn narrow(&self, failure: &mut Failure) {
        failure.threads.retain(|thread| {
            let is_bystander =
                self.bystanders.contains(&thread.number) && thread.since <= self.origin;
            !is_bystander && self.channel.is_none_or(|fd| thread.wait != Some(Wait::Read(fd)))
        });
        failure.count_from(self.origin);
    }

    fn save_timeline(&self, handle: &Handle, failure: Option<Failure>) -> Result<(), String> {
        let Some(destination) = &self.trace else { return Ok(()) };
        let timeline = failure.map(|failure| *failure.timeline).unwrap_or_else(|| {
            let mut timeline = rescue::record(handle).1;
            timeline.count_from(self.origin);
            timeline
        });
        destination.save(&timeline, ambient::notices())
    }
}
