//! What the black-box tests of the engine share.

pub mod fixture;
pub mod native;
pub mod net;
pub mod settle;
pub mod time;
pub mod transcript;
