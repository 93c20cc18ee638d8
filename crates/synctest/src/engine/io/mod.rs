//! The descriptors and files that a bubble uses.

mod classify;
mod deferred;
mod descriptors;
mod files;
mod numbers;
mod outside;
mod readiness;
mod sockets;
mod traffic;

pub use descriptors::{Descriptors, EndpointId, Kind, READABLE, TROUBLE, WRITABLE};
pub use files::{Files, Inode, Timestamp};
pub use numbers::{note_close, protect};
pub use outside::POLL_HOLD;
pub use sockets::{Protocol, Socket};
