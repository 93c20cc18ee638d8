//! Races and timing bugs that pass in the default order. Each module has a test called `buggy` and its twin
//! `fixed`. To watch a search find them:
//!
//! ```text
//! SYNCTEST_SCHEDULES=1000 cargo test -p synctest-gallery buggy
//! ```
#![cfg(test)]

mod aba_free_list;
mod cancel_races_tick;
mod check_then_await;
mod count_after_close;
mod double_init;
mod empty_then_receive;
mod expiry_between_calls;
mod half_written_file;
mod job_lost_at_stop;
mod last_owner;
mod late_rollover;
mod lock_order;
mod lost_update;
mod lost_wakeup;
mod notify_without_lock;
mod philosophers;
mod read_lock_twice;
mod ready_too_early;
mod reply_ties_timeout;
mod search;
mod select_drops_message;
mod sleep_as_startup;
mod stampede;
mod stolen_wakeup;
mod task_misses_notify;
mod torn_seqlock;
