//! Timing bugs that pass in the default order. Each module has a test called `buggy` and its twin
//! `fixed`. To watch a search find them:
//!
//! ```text
//! SYNCTEST_SCHEDULES=1000 cargo test -p synctest-gallery buggy
//! ```
#![cfg(test)]

mod cancel_races_tick;
mod check_then_await;
mod expiry_between_calls;
mod lock_order;
mod lost_wakeup;
mod reply_ties_timeout;
mod search;
mod select_drops_message;
mod sleep_as_startup;
mod stampede;
mod stolen_wakeup;
