//! Bubbles on machines that lack a feature, and under everyday tools.

mod builds;
mod fixtures;
mod restricted;
mod seccomp;
mod tools;
