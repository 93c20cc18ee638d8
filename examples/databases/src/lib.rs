//! Two components that keep time in a server, and know nothing of synctest.

pub mod cache;
pub mod queue;
