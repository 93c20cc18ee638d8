//! What a running thread does through its [`Handle`](super::Handle): it blocks, takes turns, is
//! preempted or is parked.

mod addresses;
mod asking;
mod away;
mod blocking;
mod futexes;
mod outside_io;
pub(super) mod points;
mod spin;
mod stretch;
mod turns;
mod unseen;

pub use addresses::{holding, wait_on, wait_on_shared, wake_on, wake_shared};
pub use asking::ask;
pub use futexes::{requeue_on, wait_on_any};
pub use outside_io::{await_slow_reader, give_skipped_time, give_time};
pub use spin::stepped;
pub use stretch::{poked, poked_late};
pub use turns::read_counter;
pub use unseen::sit_out_unseen_call;
