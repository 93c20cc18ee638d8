//! What the commands need of the operating system to look after other processes.

pub mod signals;
pub mod tree;
