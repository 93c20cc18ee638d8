//! The options of a TCP socket: socket(7), tcp(7), ip(7).

use std::ops::{Index, IndexMut};

/// Linux lets a send buffer grow to this, and starts a receive buffer at that.
const SEND_BUFFER: u32 = 4 << 20;
const RECEIVE_BUFFER: u32 = 128 << 10;

/// The options that have an effect in the model. They come first in [`Options`].
#[derive(Clone, Copy)]
pub enum Opt {
    KeepAlive,
    KeepIdle,
    KeepInterval,
    KeepCount,
    UserTimeout,
    SynCount,
    /// Zero unless the program has set it, like the next.
    SendBuffer,
    ReceiveBuffer,
    LowWater,
    Lingers,
    LingerTime,
}

/// The value of each option as the kernel gives it. Those past the last [`Opt`] are only kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Options {
    pub values: [i32; Self::COUNT],
    /// `SO_RCVTIMEO` and `SO_SNDTIMEO`, for a listener to pass on.
    pub timeouts: [u64; 2],
}

impl Options {
    pub const COUNT: usize = 24;

    #[inline(always)]
    pub(super) fn send_buffer(&self) -> u32 {
        match self[Opt::SendBuffer] {
            0 => SEND_BUFFER,
            size => size as u32,
        }
    }

    #[inline(always)]
    pub(super) fn receive_buffer(&self) -> u32 {
        let size = match self[Opt::ReceiveBuffer] {
            0 => RECEIVE_BUFFER,
            size => size as u32,
        };
        // The kernel grows the buffer so that the low-water mark can be reached.
        if size < self[Opt::LowWater] as u32 { self[Opt::LowWater] as u32 } else { size }
    }

    /// Whether a close is to reset the connection.
    pub(super) fn aborts(&self) -> bool {
        self[Opt::Lingers] != 0 && self[Opt::LingerTime] == 0
    }
}

impl Index<Opt> for Options {
    type Output = i32;

    #[inline(always)]
    fn index(&self, option: Opt) -> &i32 {
        &self.values[option as usize]
    }
}

impl IndexMut<Opt> for Options {
    fn index_mut(&mut self, option: Opt) -> &mut i32 {
        &mut self.values[option as usize]
    }
}
