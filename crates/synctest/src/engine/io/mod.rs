//! The descriptors and files that a bubble uses.

mod aside;
mod classify;
mod connections;
mod datagrams;
mod deferred;
mod descriptors;
mod epoll;
mod fence;
mod files;
mod kernel_io;
mod kind;
mod locks;
mod network;
mod numbers;
mod outside;
mod private;
mod readiness;
mod skipped;
mod socket_calls;
mod sockets;
mod traffic;
mod transfers;
mod tree;

pub use descriptors::{Descriptors, EndpointId, READABLE, TROUBLE, TimerChange, WRITABLE};
pub use files::{Files, Inode, Timestamp};
pub use kind::{Connection, Direction, Kind, Protocol, Route, Socket};
pub use locks::LockKind;
pub use numbers::{note_close, note_epoll_change, protect, unprotect};
pub use outside::ANSWER_TIME;
pub use skipped::Behind;
