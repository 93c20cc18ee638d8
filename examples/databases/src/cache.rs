//! A cache whose entries Redis expires.

use redis::{Commands, Connection, RedisResult};
use std::time::Duration;

/// Keeps each value for a fixed time.
pub struct Cache {
    /// The connection to the server.
    pub redis: Connection,
    /// How long a value is kept.
    pub time_to_live: Duration,
}

impl Cache {
    /// The value that is kept for `key`, or else what `load` gives.
    pub fn get(&mut self, key: &str, load: impl FnOnce() -> String) -> RedisResult<String> {
        if let Some(value) = self.redis.get(key)? {
            return Ok(value);
        }
        let value = load();
        self.redis.set_ex::<_, _, ()>(key, &value, self.time_to_live.as_secs())?;
        Ok(value)
    }
}
