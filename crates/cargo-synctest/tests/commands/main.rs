//! Both commands, run as a user would run them.

mod cargo;
mod descendants;
mod network;
mod refusals;
mod run;
mod search;
mod support;
mod tasks;
