//! Runs bubbles: the model, driven by real stacks, descriptors, signals and time.
//!
//! One kernel thread, the *carrier*, runs all the threads of a bubble. A call from the program
//! [`enter`]s the engine, which may switch to other threads before it returns, and [`leave`]s it.

mod block;
mod busy;
mod carrier;
mod caught;
mod counter;
mod family;
mod gate;
mod lifecycle;
mod nested;
mod probe;
mod process;
mod real_time;
mod sharing;
mod state;
mod stretch;
mod survey;
mod threads;
pub mod waiters;
mod watchdog;
pub mod world;

pub use carrier::{Blocked, Carrier};
pub use counter::read_real as read_real_counter;
pub use family::start_outside;
pub use gate::{
    Place, elapsed, enter, leave, leave_at_once, place, set_system_time, wait, with_engine,
};
pub use lifecycle::{Ending, Outcome, adopt, ambient_ending, exit, run, supervise};
pub use process::{IDENTIFY, identity, in_forked_child, is_first_copy, prepare, without_traps};
pub use state::{Engine, Process};
pub use threads::{CANCELLED, Routine, exit_thread};
pub use watchdog::{LOCK_LIMIT, POKE_CODE, UNSEEN_LIMIT, give_up};
pub use world::protect;
