//! From the options in the source and the environment to the engine's [`Config`].

use crate::config::Config;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};
use synctest_options::{Options, Start};

/// 2000-01-01T00:00:00Z, as time since the Unix epoch.
const DEFAULT_START: Duration = Duration::from_secs(946_684_800);

/// `source` under the `SYNCTEST_` variables, which are read once in each process.
///
/// Those variables always mean that the user asked. A command passes its own defaults another way,
/// and gives them here as `source`.
#[inline]
pub fn resolve(source: &Options) -> Result<Options, &'static str> {
    static OVERRIDES: OnceLock<Result<Options, String>> = OnceLock::new();
    match OVERRIDES.get_or_init(Options::from_env) {
        Ok(overrides) => Ok(overrides.or(source)),
        Err(message) => Err(message),
    }
}

/// Fills what `options` leave open with the library's defaults, for the test called `name`.
#[inline]
pub fn config(options: &Options, name: &str) -> Config {
    Config {
        seed: options.seed.unwrap_or(0),
        entropy: Some(stable_hash(name)),
        start: match options.start {
            None => SystemTime::UNIX_EPOCH + DEFAULT_START,
            Some(Start::Now) => SystemTime::now(),
            Some(Start::At(time)) => time,
        },
        clock: options.clock.unwrap_or_default(),
        time_limit: options.time_limit,
        outside_patience: options.outside_patience,
        deny_leaks: options.deny_leaks.unwrap_or(false),
        trace: options.trace.is_some(),
        notices: super::ambient::notices(),
    }
}

/// FNV-1a. Unlike std's hashers, it gives the same value in every release of Rust.
pub fn stable_hash(text: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}
