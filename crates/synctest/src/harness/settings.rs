//! From the options in the source and the environment to the engine's [`Config`].

use super::search::steering;
use super::{ambient, files};
use crate::config::Config;
use crate::model::Steering;
use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};
use synctest_options::{Options, Start, parse, read_variable};

/// The variable that replays the entropy of bubbles with no seed.
pub const ENTROPY: &str = "SYNCTEST_ENTROPY";

/// 2000-01-01T00:00:00Z, as time since the Unix epoch.
const DEFAULT_START: Duration = Duration::from_secs(946_684_800);

thread_local! {
    /// The number that this thread's fresh entropy counts up from, and its next one.
    static FRESH: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// `source` under the `SYNCTEST_` variables, which are read once in each process.
///
/// Those variables always mean that the user asked. A command passes its own defaults another way,
/// and gives them here as `source`.
#[inline]
pub fn resolve(source: &Options) -> Result<Options, String> {
    static OVERRIDES: OnceLock<Result<Options, String>> = OnceLock::new();
    match OVERRIDES.get_or_init(|| steering::check(Options::from_env()?, Some(1))) {
        Ok(overrides) => Ok(overrides.or(source)),
        Err(message) => Err(message.clone()),
    }
}

/// The `fresh` for the [`config`] of the calling thread's next bubble, and the value of [`ENTROPY`]
/// that replays its bubbles so far, if any of them needs one.
///
/// A seed fixes the entropy, and so does a search, whose runs each have one. For other bubbles a
/// thread asks the kernel for one number and counts up from there. So that number replays all the
/// bubbles of a test, whatever other tests ran beside it.
#[inline]
pub fn entropy(options: &Options) -> Result<(u64, Option<u64>), String> {
    let is_fixed =
        matches!(options, Options { seed: Some(_), .. } | Options { schedules: Some(2..), .. });
    FRESH.with(|fresh| {
        let (first, next) = match fresh.get() {
            Some((first, _)) if is_fixed => return Ok((0, Some(first))),
            None if is_fixed => return Ok((0, None)),
            Some(numbers) => numbers,
            None => first_entropy().map(|first| (first, first))?,
        };
        fresh.set(Some((first, next.wrapping_add(1))));
        Ok((next, Some(first)))
    })
}

fn first_entropy() -> Result<u64, String> {
    let mut first = 0_u64;
    match read_variable(ENTROPY, parse::seed)? {
        Some(given) => first = given,
        // std's `RandomState` would fix this thread's `HashMap` keys before the bubble could.
        // SAFETY: the buffer is the eight bytes of `first`.
        None => files::check(unsafe { libc::getentropy((&raw mut first).cast(), 8) })
            .map(drop)
            .map_err(|error| format!("cannot get entropy for a bubble with no seed: {error}"))?,
    }
    ambient::note(|status| status.entropy = Some(first));
    Ok(first)
}

/// Fills what `options` leave open with the library's defaults, for the test called `name`. `fresh`
/// is zero if a seed is to fix the entropy.
#[inline]
pub fn config(options: &Options, name: &str, fresh: u64) -> Config {
    Config {
        seed: options.seed.unwrap_or(0),
        steering: match options.seed {
            Some(seed @ 1..) => steering::next(seed, name),
            _ => Steering::NONE,
        },
        entropy: Some(stable_hash(name) ^ fresh),
        start: match options.start {
            None => SystemTime::UNIX_EPOCH + DEFAULT_START,
            Some(Start::Now) => SystemTime::now(),
            Some(Start::At(time)) => time,
        },
        clock: options.clock.unwrap_or_default(),
        time_limit: options.time_limit,
        outside_patience: options.outside_patience,
        latency: options.latency.unwrap_or_default(),
        children: options.children.unwrap_or_default(),
        deny_leaks: options.deny_leaks.unwrap_or(false),
        trace: options.trace.is_some(),
        notices: ambient::notices(),
        name: if name.is_empty() { ambient::name() } else { None },
    }
}

/// FNV-1a. Unlike std's hashers, it gives the same value in every release of Rust.
pub fn stable_hash(text: &str) -> u64 {
    // This runs for each bubble, and in a debug build an iterator makes several calls a byte.
    let (mut hash, mut bytes) = (0xcbf2_9ce4_8422_2325_u64, text.as_bytes());
    while let [byte, rest @ ..] = bytes {
        (hash, bytes) = ((hash ^ *byte as u64).wrapping_mul(0x100_0000_01b3), rest);
    }
    hash
}
