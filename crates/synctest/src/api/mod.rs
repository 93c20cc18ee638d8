//! The functions and types that tests call.

mod bubble;
mod future;
pub mod net;
mod time;

pub use bubble::{Bubble, run};
pub use future::{block_on, idle};
pub use time::{elapsed, is_active, set_system_time, sleep, step, wait};

/// Refuses a call that only has a meaning in a bubble.
#[cold]
#[track_caller]
fn outside(function: &str) -> ! {
    panic!(
        "synctest::{function} was called outside a bubble: \
         put #[synctest::test] on the test, or call it inside synctest::run"
    )
}
