//! Both commands, run as a user would run them.

mod cargo;
mod refusals;
mod run;
mod support;
