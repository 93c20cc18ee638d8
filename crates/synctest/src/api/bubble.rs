//! Bubbles that share the caller's process.

use crate::harness;
use crate::report::Failure;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use synctest_options::{Clock, Latency, Options, Start};

/// Runs `body` in a bubble on the calling thread, and returns what it returns.
///
/// The body may borrow. The bubble shares its process with other tests, so prefer
/// [`#[synctest::test]`](crate::test) for code with global pools or background threads. Threads
/// that the caller started earlier are outside, and get real time to answer. [`Bubble`] has the
/// options.
///
/// A body that is stuck cannot be unwound, so a deadlock or a limit prints its report and ends the
/// process with status 101. [`Bubble::try_run`] returns it instead.
///
/// # Panics
///
/// If the body does, if it leaves a thread behind, or inside another bubble. A leftover thread
/// lives on outside.
///
/// Only the body's own panic, or one for a bubble inside another, satisfies `should_panic`. Where a
/// panic could pass a test, a leftover or any other failure of the bubble ends the process instead.
///
/// # Examples
///
/// ```
/// use std::{thread, time::Duration};
///
/// let mut attempts = Vec::new();
/// synctest::run(|| {
///     for delay in [1, 2, 4, 8] {
///         thread::sleep(Duration::from_secs(delay));
///         attempts.push(synctest::elapsed().as_secs());
///     }
/// });
/// assert_eq!(attempts, [1, 3, 7, 15]);
/// ```
#[track_caller]
pub fn run<T>(body: impl FnOnce() -> T) -> T {
    Bubble::new().run(body)
}

/// The options of a bubble in the caller's process.
///
/// A `SYNCTEST_` environment variable overrides the method of the same name.
///
/// # Examples
///
/// ```
/// use std::time::{Duration, Instant};
/// use synctest::{Bubble, Clock};
///
/// Bubble::new().seed(7).clock(Clock::Ticking).time_limit(Duration::from_secs(60)).run(|| {
///     let first = Instant::now();
///     assert!(Instant::now() > first);
/// });
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing runs until `run` or `try_run`"]
pub struct Bubble {
    options: Options,
}

impl Bubble {
    /// The default options.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Fixes the schedule, the order of ties and the entropy. Seed 0 is first-come order.
    ///
    /// With no seed the order is first-come too, and entropy is fresh on each run.
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = Some(seed);
        self
    }

    /// Searches `count` seeds, from [`seed`](Self::seed) up, and fails with the lowest that fails.
    ///
    /// Each schedule needs fresh state, so the *whole calling test* runs again in a new process for
    /// each seed, with `SYNCTEST_SEED` set. If all pass, the body then runs here with the first
    /// seed. Start the bubble on the test's own thread. The attribute's search is faster.
    ///
    /// # Panics
    ///
    /// If `count` is zero.
    #[track_caller]
    pub fn schedules(mut self, count: u64) -> Self {
        assert!(count > 0, "invalid schedules(0): a search needs at least one schedule");
        self.options.schedules = Some(count);
        self
    }

    /// Sets what the calendar reads at the start. The default is 2000-01-01T00:00:00Z.
    ///
    /// ```
    /// use std::time::SystemTime;
    ///
    /// let today = SystemTime::now();
    /// assert_eq!(synctest::Bubble::new().start(today).run(SystemTime::now), today);
    /// ```
    pub fn start(mut self, time: SystemTime) -> Self {
        self.options.start = Some(Start::At(time));
        self
    }

    /// Fails the bubble if its clock would pass `limit`. This replaces the default limit of
    /// 10 million jumps.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.options.time_limit = Some(limit);
        self
    }

    /// Chooses how the clock behaves between jumps. The default is [`Clock::Exact`].
    pub fn clock(mut self, clock: Clock) -> Self {
        self.options.clock = Some(clock);
        self
    }

    /// Lets the clock jump once the outside has been silent for `patience` of real time.
    ///
    /// By default the clock follows real time for as long as a thread waits on the outside, which
    /// an idle pooled database connection does for ever, and for as long as a child lives. This is
    /// your word that an outside which has been silent that long will stay silent.
    ///
    /// While a request is unanswered, silence counts only after 10 real seconds. Patience is spent
    /// once, and only new contact renews it. Once it has run out, a bubble that has no deadline is in
    /// deadlock. A reply that comes later can lose to its timeout, and a report then says that
    /// patience ran out.
    pub fn outside_patience(mut self, patience: Duration) -> Self {
        self.options.outside_patience = Some(patience);
        self
    }

    /// Delays each TCP and UDP packet between the bubble's own sockets, one way, by a duration or by
    /// a time that the seed draws from a range. A connect takes a round trip.
    ///
    /// # Panics
    ///
    /// If a range has its longer time first.
    #[track_caller]
    pub fn latency(mut self, latency: impl Into<Latency>) -> Self {
        let latency @ Latency { least, most } = latency.into();
        assert!(least <= most, "invalid latency({least:?}..{most:?}): put the shorter time first");
        self.options.latency = Some(latency);
        self
    }

    /// Fails the bubble if a thread outlives the body. A bubble that shares its process always
    /// does, so this only states what the attribute's option of the same name has to ask for.
    pub fn deny_leaks(mut self) -> Self {
        self.options.deny_leaks = Some(true);
        self
    }

    /// Writes the bubble's timeline: `.json` for Perfetto, or a self-contained `.svg`.
    ///
    /// The names of the program and the test go before the extension, so that no bubble overwrites
    /// another's file. The bubble says where the file went.
    ///
    /// # Panics
    ///
    /// If `path` has another extension.
    #[track_caller]
    pub fn trace(mut self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        if let Err(reason) = synctest_options::parse::trace(&path.to_string_lossy()) {
            panic!("invalid trace({path:?}): {reason}");
        }
        self.options.trace = Some(path);
        self
    }

    /// [`run`], with these options.
    #[track_caller]
    pub fn run<T>(&self, body: impl FnOnce() -> T) -> T {
        harness::run(&self.options, body)
    }

    /// Runs `body` in a bubble on a new thread, and returns a failure instead of ending the process.
    ///
    /// # Errors
    ///
    /// A deadlock, a limit or a leftover. The threads of a stuck bubble are abandoned: they never
    /// run again, and keep the locks and memory that they hold.
    ///
    /// # Panics
    ///
    /// If the body does, or inside another bubble.
    ///
    /// # Examples
    ///
    /// ```
    /// let result = synctest::Bubble::new().try_run(|| {
    ///     let (_sender, receiver) = std::sync::mpsc::channel::<()>();
    ///     receiver.recv()
    /// });
    /// assert!(result.unwrap_err().to_string().contains("deadlock"));
    /// ```
    #[track_caller]
    #[allow(clippy::result_large_err, reason = "a bubble costs far more than the copy")]
    pub fn try_run<T: Send + 'static>(
        &self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        harness::try_run(&self.options, body).map_err(|failure| *failure)
    }
}
