//! The calls on descriptors and files.

pub mod args;
pub mod descriptors;
mod dispatch;
pub mod epoll;
pub mod fifos;
mod file_locks;
pub mod files;
mod kernel_io;
mod message_queues;
mod messages;
mod pipes;
pub mod polling;
mod sockets;
mod splice;
mod terminals;
pub mod transfer;
mod waiting;

pub use dispatch::dispatch;
