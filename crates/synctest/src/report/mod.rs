//! Failures and timelines, as data and then as text. Nothing here prints.

mod activity;
mod chain;
mod data;
mod events;
mod failure;
mod hint;
mod network;
mod notice;
mod origin;
#[cfg(test)]
mod samples;
mod stack;
#[cfg(supported)]
pub mod switches;
mod tasks;
#[cfg(test)]
mod tests;
mod threads;
mod trace;
mod words;

pub use data::{Cause, Failure, JumpNotice, Notice, Summary, ThreadReport, Timeline};
pub use failure::Repeat;
pub use network::Hosts;
pub use notice::{Limit, TickNotice};
pub use tasks::{Awaits, TaskReport};
pub use words::{Plain, count};
