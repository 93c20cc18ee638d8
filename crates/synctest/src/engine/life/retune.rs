//! One ambient bubble that serves a program's tests in turn, each with options of its own.
//!
//! The threads, descriptors and timers stay, and the monotonic clock goes on. The calendar, the seed,
//! the limits and `elapsed()` start afresh.

use super::gate::{sleep_until, with_engine};
use crate::config::{Children, Clock, Config, Latency};
use crate::engine::core::{Handle, baton, real_time};
use crate::engine::outside::Account;
use crate::event::HostNumber;
use crate::model::tree::news;
use crate::model::{Entropy, SECOND, Surroundings};

/// What the bubble is retuned for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A test, whose times count from now.
    Test,
    /// The program between tests. On the real clock, the bubble then stands by.
    Program,
}

/// Gives the calling thread's bubble a new `config`, whose `start` is what the calendar is to read.
pub fn retune(handle: &mut Handle, config: &Config, purpose: Purpose) {
    baton::ensure(handle);
    let now = handle.model.now();
    let origin = if purpose == Purpose::Test { now } else { 0 };
    handle.stands_by = purpose == Purpose::Program && config.clock == Clock::Real;
    let engine = &mut **handle;
    engine.model.retune(config, origin);
    engine.world.outside.retune(config);
    engine.world.descriptors.retune_network(&mut engine.model, config, purpose == Purpose::Test);
    engine.world.files.retune(engine.stands_by);
    (engine.config, engine.entropy) = (*config, Entropy::new(config));
    engine.account = Account::starting(config.clock, now);
    engine.review.restart();
    engine.may_serve = purpose == Purpose::Program;
    if let Some(tree) = &engine.world.tree {
        let calendars = &tree.page.calendars[..engine.model.calendars.len() as usize];
        calendars.iter().for_each(|calendar| calendar.set(engine.model.calendar_origin()));
    }
    engine.world.share_calendar(&engine.model, news::RETUNE);
    engine.world.tree.iter().for_each(|tree| tree.page.unrepeatable.clear());
    engine.carrier.restart();
}

/// Lets each thread that can run do so. None is then left between a reading of the calendar and a
/// wait until a time on it.
pub fn let_others_run(handle: &mut Handle) {
    baton::ensure(handle);
    if handle.model.clock == Clock::Real {
        real_time::catch_up(handle);
    }
    handle.model.reseed(0, &crate::model::Steering::NONE);
    handle.step_aside();
}

/// Steps aside until no other thread of the process can run.
pub fn let_others_block(handle: &mut Handle) {
    while handle.model.has_runnable() && handle.may_switch() {
        handle.step_aside();
    }
}

/// Lets the clock jump to a whole second, if it may, so that sums of floating-point times are exact
/// and a test reads the same fractions in each run.
pub fn reach_whole_second() {
    let next = with_engine(|handle| {
        let engine = &mut **handle;
        engine.model.clock = Clock::Exact;
        let is_held = engine.world.outside(&mut engine.model).is_some();
        if is_held { 0 } else { engine.model.now().next_multiple_of(SECOND) }
    });
    sleep_until(next.unwrap_or(0));
}

/// Keeps the test runner's descriptor `fd` out of a test, or lets it back in.
pub fn set_aside(handle: &mut Handle, fd: i32, is_aside: bool) {
    if let Some(id) = handle.endpoint(fd) {
        handle.world.descriptors.set_aside(id, is_aside);
    }
}

/// The options that the bubble has now.
pub fn config(handle: &Handle) -> Config {
    handle.config
}

/// Says whether the children that start from now on are in the bubble.
pub fn set_children(handle: &mut Handle, children: Children) {
    handle.config.children = children;
}

pub fn stands_by(handle: &Handle) -> bool {
    handle.stands_by
}

/// Frees the name of a fixture's host, as the end of a test does for its own.
pub fn end_host(handle: &mut Handle, host: HostNumber) {
    handle.descriptors().with_relay(|relay| relay.network.end_host(host));
}

pub fn has_host_ended(handle: &Handle, host: HostNumber) -> bool {
    handle.world.descriptors.relay().is_some_and(|relay| relay.network.has_ended(host))
}

/// Whether any host has not ended.
pub fn has_hosts(handle: &Handle) -> bool {
    handle.world.descriptors.relay().is_some_and(|relay| relay.network.has_hosts())
}

/// Whether the seed has had a thread to choose since the bubble was retuned, or may have drawn for the
/// network.
pub fn has_chosen(handle: &Handle) -> bool {
    let Latency { least, most } = handle.config.latency;
    handle.model.has_chosen || handle.model.has_chosen_root || least != most || has_hosts(handle)
}

/// Gives the current thread a name that only reports show.
pub fn name_thread(handle: &mut Handle, name: &[u8]) {
    let current = handle.model.current;
    handle.threads.set_report_name(current, name);
}
