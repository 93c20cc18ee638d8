//! Collections that never call the global allocator.
//!
//! The engine runs before `main`, inside signal handlers and under an allocator's own locks, where
//! a call to `malloc` would deadlock or recurse. These collections take their memory from a
//! private heap instead, and index without the layers that make `Vec` slow in a debug build.

mod list;
mod map;
mod packing;
mod pages;
mod private;
mod slab;

pub use list::List;
pub use map::{Map, key, scatter};
pub(crate) use packing::pack_fields;
pub use packing::{Pack, Packed, Unpacker};
pub use private::{leak, recover_after_fork, reserve};
pub use slab::Slab;
