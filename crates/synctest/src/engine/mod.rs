//! Runs bubbles: the model, driven by real stacks, descriptors, signals and time.
//!
//! One kernel thread, the *carrier*, runs all the threads of a bubble. A call from the program
//! [`enter`]s the engine and gets a [`Handle`], through which it may switch to other threads before
//! it [`leave`]s.
//!
//! Each module uses only those that are listed before it.

// The parts. Each owns its state, and none can switch threads.
mod part;

mod busy;

pub mod orphans;

pub mod carrier;

pub mod threads;

pub mod signals;

pub mod tree;

pub mod net;

pub mod io;

pub mod cpu_clocks;

pub mod alarms;

pub mod outside;

pub mod tasks;

pub mod python;

// The parts together, and the handle.
mod core;

// What is done through a handle.
pub mod running;

pub mod life;

pub use self::core::{Handle, Process};
pub use busy::read_real_counter;
pub use carrier::Carrier;
pub use io::protect;
pub use life::bubble::{Ending, Outcome, adopt, ambient_ending, exit, run, supervise};
pub use life::gate::{
    Place, elapsed, enter, exit_thread, leave, leave_at_once, place, set_system_time, step, wait,
    with_engine,
};
pub use life::hosts;
pub use life::points::{at_lock, patch_atomics};
pub use life::process::{
    IDENTIFY, after_starting, before_starting, identify, in_forked_child, is_first_copy,
    layout_of_first_copy, prepare, replacing_program, starting_others, without_traps,
};
#[cfg(target_arch = "x86_64")]
pub use life::rewinding;
pub use part::Part;
