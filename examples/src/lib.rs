//! Small components, written as they would ship: real clocks, std threads and stock tokio.
//! None knows of synctest. Their tests are in `tests/`.

pub mod breaker;
pub mod client;
pub mod election;
pub mod job;
pub mod retry;
pub mod ticker;
