//! The program's buffers, paths and arrays, as types that are safe to use.

mod messages;

pub use messages::{Header, Message, Name, Room, headers};

use crate::calls::Reply;
use crate::calls::args::{Arg, In};
use crate::calls::reply::from_kernel;
use crate::engine::io::Direction;
use crate::sys::kernel::raw;
use std::ffi::CStr;

/// One buffer, or a vector of them.
#[derive(Clone, Copy)]
pub enum Buffers {
    One(Piece),
    Many(Array<Piece>),
}

/// A buffer of the program's, which only this module can make.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Piece {
    address: usize,
    length: usize,
}

impl Buffers {
    pub const NONE: Self = Self::One(Piece { address: 0, length: 0 });

    /// # Safety
    /// The program's call may use `length` bytes at `address`, in its direction.
    #[inline(always)]
    pub unsafe fn one(address: usize, length: usize) -> Self {
        Self::One(Piece { address, length })
    }

    #[inline(always)]
    fn vector(&self) -> (usize, usize) {
        match self {
            Self::One(piece) => (piece as *const Piece as usize, 1),
            Self::Many(pieces) => (pieces.address, pieces.length),
        }
    }

    fn pieces(self) -> impl Iterator<Item = Piece> {
        (0..self.vector().1).map_while(move |index| match self {
            Self::One(piece) => Some(piece),
            Self::Many(pieces) => pieces.get(index),
        })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        match self {
            Self::One(piece) => piece.length,
            _ => self.pieces().fold(0, |total, piece| total.saturating_add(piece.length)),
        }
    }

    /// Up to `most` bytes of what is left of the buffer in which the first `done` bytes end.
    pub fn rest(&self, mut done: usize, most: usize) -> Option<Self> {
        self.pieces().find_map(|Piece { address, length }| {
            let rest = Piece {
                address: address.wrapping_add(done),
                length: length.saturating_sub(done).min(most),
            };
            done = done.saturating_sub(length);
            (rest.length != 0).then_some(Self::One(rest))
        })
    }

    /// Whether a buffer that is not empty is null.
    #[inline(always)]
    pub fn has_null(&self) -> bool {
        match self {
            Self::One(piece) => piece.address == 0 && piece.length != 0,
            _ => self.pieces().any(|piece| piece.address == 0 && piece.length != 0),
        }
    }

    /// The address and length of what is left of the buffer in which the first `done` bytes end.
    #[inline(always)]
    fn after(&self, done: usize) -> (usize, usize) {
        let (rest, done) = match self {
            Self::One(_) => (Some(*self), done),
            _ => (self.rest(done, usize::MAX), 0),
        };
        match rest {
            Some(Self::One(Piece { address: address @ 1.., length })) if done < length => {
                (address + done, length - done)
            }
            _ => (1, 0),
        }
    }

    /// For a write, the bytes that follow the first `done`, as far as they lie together.
    #[inline(always)]
    pub fn bytes(&self, done: usize) -> &[u8] {
        let (address, length) = self.after(done);
        // SAFETY: the buffer is as long as stated, and is not null.
        unsafe { &*std::ptr::slice_from_raw_parts(address as *const u8, length) }
    }

    /// For a read, copies `bytes` to follow the first `done`. Returns how many have fitted.
    pub fn put(&self, done: usize, bytes: &[u8]) -> usize {
        let mut count = 0;
        while count < bytes.len() {
            let (address, room @ 1..) = self.after(done + count) else { break };
            let length = if room < bytes.len() - count { room } else { bytes.len() - count };
            // SAFETY: the buffer has that room, and is none of the engine's memory.
            unsafe {
                std::ptr::copy_nonoverlapping(
                    &raw const bytes[count..] as *const u8,
                    address as *mut u8,
                    length,
                )
            };
            count += length;
        }
        count
    }

    /// The value of a write to an eventfd.
    #[inline(always)]
    pub fn as_count(&self) -> Option<u64> {
        match *self {
            Self::One(Piece { address, length: 8 }) => {
                // SAFETY: the buffer has eight bytes.
                unsafe { In::decode(address) }.get()
            }
            _ => None,
        }
    }

    /// Lets `fill` write each buffer of a read. Returns false if one is null.
    pub fn fill(&self, mut fill: impl FnMut(&mut [u8])) -> bool {
        self.pieces().filter(|piece| piece.length != 0).all(|Piece { address, length }| {
            if address != 0 {
                // SAFETY: the buffer is as long as stated, and is initialised before it is borrowed.
                fill(unsafe {
                    (address as *mut u8).write_bytes(0, length);
                    std::slice::from_raw_parts_mut(address as *mut u8, length)
                });
            }
            address != 0
        })
    }

    /// Makes the real `readv` or `writev`.
    pub fn transfer(&self, direction: Direction, fd: i32) -> Reply {
        let (vector, count) = self.vector();
        // SAFETY: each buffer is as long as it states.
        from_kernel(unsafe {
            match direction {
                Direction::In => raw!(SYS_readv, fd, vector, count),
                Direction::Out => raw!(SYS_writev, fd, vector, count),
            }
        })
    }

    /// As [`Self::transfer`], with `RWF_NOWAIT`, which not every file supports.
    pub fn transfer_at_once(&self, direction: Direction, fd: i32) -> Reply {
        let (vector, count) = self.vector();
        // SAFETY: each buffer is as long as it states.
        from_kernel(unsafe {
            match direction {
                Direction::In => raw!(SYS_preadv2, fd, vector, count, -1_i64, 0, libc::RWF_NOWAIT),
                Direction::Out => {
                    raw!(SYS_pwritev2, fd, vector, count, -1_i64, 0, libc::RWF_NOWAIT)
                }
            }
        })
    }
}

/// Null, or a number of values that the call reads, and may fill.
#[derive(Clone, Copy)]
pub struct Array<T> {
    address: usize,
    length: usize,
    item: std::marker::PhantomData<*mut T>,
}

impl<T: Copy> Array<T> {
    /// # Safety
    /// Until the call returns, `address` is null or points to `length` values.
    #[inline(always)]
    pub unsafe fn new(address: usize, length: usize) -> Self {
        Self { address, length, item: std::marker::PhantomData }
    }

    fn place(self, index: usize) -> Option<*mut T> {
        (self.address != 0 && index < self.length)
            .then(|| (self.address as *mut T).wrapping_add(index))
    }

    pub fn get(self, index: usize) -> Option<T> {
        // SAFETY: `new` was promised a value there.
        self.place(index).map(|place| unsafe { place.read_unaligned() })
    }

    pub fn set(self, index: usize, value: T) {
        if let Some(place) = self.place(index) {
            // SAFETY: `new` was promised room there.
            unsafe { place.write_unaligned(value) };
        }
    }

    pub fn iter(self) -> impl Iterator<Item = T> {
        (0..).map_while(move |index| self.get(index))
    }
}

/// Null, or a string. Null reads as empty.
#[derive(Clone, Copy)]
pub struct Path(usize);

impl Arg for Path {
    unsafe fn decode(word: usize) -> Self {
        Self(word)
    }
}

impl Path {
    pub fn get(&self) -> &CStr {
        // SAFETY: `decode` was promised a string.
        if self.0 == 0 { c"" } else { unsafe { CStr::from_ptr(self.0 as *const _) } }
    }
}
