//! The machine, as the engine uses it: registers, raw system calls, real threads and traps.

pub mod actions;
pub mod arch;
pub mod atomics;
pub mod attributes;
pub mod callers;
pub mod children;
pub mod destructors;
#[cfg(target_arch = "aarch64")]
pub mod detours;
pub mod io;
pub mod kernel;
pub mod lender;
pub mod net;
pub mod next;
pub mod objects;
pub mod observing;
pub mod patching;
pub mod processes;
pub mod pthread;
pub mod python;
pub mod real_alarm;
pub mod ring;
#[cfg(sanitizer)]
pub mod sanitizer;
pub mod settings;
pub mod signals;
pub mod stack;
pub mod tasks;
pub mod terminals;
pub mod timers;
pub mod tls;
pub mod traps;
pub mod variadic;
pub mod vdso;
pub mod wakers;
