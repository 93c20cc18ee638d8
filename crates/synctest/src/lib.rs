//! Virtual time for tests.

pub mod config;
pub mod engine;
pub mod event;
pub mod report;
