//! Each test runs on virtual time: exactly, and at once.

mod backup;
mod breaker;
mod client;
mod election;
mod job;
mod retry;
mod shrinking;
mod ticker;
