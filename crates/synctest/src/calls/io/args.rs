//! The program's buffers, messages, paths and arrays, as types that are safe to use.

use crate::calls::Reply;
use crate::calls::Stop::Failed;
use crate::calls::args::{Arg, In, Out};
use crate::calls::reply::from_kernel;
use crate::engine::io::Direction;
use crate::sys::kernel::{raw, zeroed};
use crate::sys::net::Address;
use libc::{iovec, msghdr};
use std::ffi::CStr;

/// One buffer, or a vector of them.
#[derive(Clone, Copy)]
pub enum Buffers {
    One(Piece),
    Many(Array<Piece>),
}

/// A buffer of the program's, which only this file can make.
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

/// Null, or a socket address of the program's.
#[derive(Clone, Copy)]
pub struct Name {
    address: usize,
    length: u32,
}

impl Name {
    /// # Safety
    /// Until the call returns, `address` is null or points to `length` bytes.
    pub unsafe fn new(address: usize, length: u32) -> Self {
        Self { address, length }
    }

    pub fn get(self) -> Option<Address> {
        // SAFETY: `new` was promised those bytes.
        (self.address != 0 && self.length != 0)
            .then(|| unsafe { Address::copy(self.address, self.length) })
    }
}

/// Room for a result, and the word that says how much. The call sets that word.
#[derive(Clone, Copy)]
pub struct Room {
    piece: Piece,
    length: Out<u32>,
}

impl Room {
    /// # Safety
    /// Until the call returns, `length` is null or points to a word, and `address` is null or has room
    /// for as many bytes as that says now.
    pub unsafe fn new(address: usize, length: usize) -> Self {
        // SAFETY: the caller's promise.
        let (size, length) = unsafe { (In::<u32>::decode(length).get(), Out::decode(length)) };
        Self { piece: Piece { address, length: size.unwrap_or(0) as usize }, length }
    }

    pub fn is_null(self) -> bool {
        self.piece.address == 0
    }

    pub fn overwrite(self, bytes: &[u8]) -> usize {
        Buffers::One(self.piece).put(0, bytes)
    }

    fn check(self) -> Reply {
        match self.piece.length as i32 {
            _ if self.length.is_null() || Buffers::One(self.piece).has_null() => {
                Err(Failed(libc::EFAULT))
            }
            ..0 => Err(Failed(libc::EINVAL)),
            _ => Ok(0),
        }
    }

    /// The word gets the whole length of the address, even if that has not fitted.
    pub fn put_address(self, address: &Address) -> Reply {
        self.check()?;
        self.overwrite(address.as_bytes());
        self.length.put(address.as_bytes().len() as u32);
        Ok(0)
    }

    /// For the value of an option.
    pub fn put_words(self, words: &[i32]) -> Reply {
        self.check()?;
        let put = |done, word: &i32| done + Buffers::One(self.piece).put(done, &word.to_ne_bytes());
        self.length.put(words.iter().fold(0, put) as u32);
        Ok(0)
    }

    /// The family of the address that the kernel has put here.
    pub fn family(self) -> Option<i32> {
        Some(u16::from_ne_bytes(*Buffers::One(self.piece).bytes(0).first_chunk()?).into())
    }
}

/// What `sendmsg` and `recvmsg` take.
pub struct Message {
    pub buffers: Buffers,
    header: msghdr,
}

impl Message {
    #[inline(always)]
    pub fn of(buffers: Buffers) -> Self {
        // SAFETY: the structure is plain data.
        Self { buffers, header: const { unsafe { zeroed() } } }
    }

    pub fn with_name(mut self, name: Name) -> Self {
        (self.header.msg_name, self.header.msg_namelen) = (name.address as *mut _, name.length);
        self
    }

    pub fn name(&self) -> Name {
        Name { address: self.header.msg_name as usize, length: self.header.msg_namelen }
    }

    pub fn name_length(&self) -> u32 {
        self.header.msg_namelen
    }

    /// Makes the real `recvmsg` or `sendmsg`.
    #[inline(always)]
    pub fn transfer(&mut self, direction: Direction, fd: i32, flags: i32) -> Reply {
        let ((vector, count), header) = (self.buffers.vector(), &mut self.header);
        (header.msg_iov, header.msg_iovlen) = (vector as *mut iovec, count);
        // SAFETY: the header has only the program's own pointers and lengths.
        from_kernel(unsafe {
            match direction {
                Direction::In => raw!(SYS_recvmsg, fd, header as *mut msghdr, flags),
                Direction::Out => raw!(SYS_sendmsg, fd, header as *mut msghdr, flags),
            }
        })
    }

    /// As [`Self::transfer`], with `name` in place of the program's.
    pub fn transfer_with(
        &mut self,
        name: &mut Address,
        direction: Direction,
        fd: i32,
        flags: i32,
    ) -> Reply {
        let own = (self.header.msg_name, self.header.msg_namelen);
        (self.header.msg_name, self.header.msg_namelen) = name.as_raw();
        let reply = self.transfer(direction, fd, flags);
        name.set_length(self.header.msg_namelen);
        (self.header.msg_name, self.header.msg_namelen) = own;
        reply
    }

    pub fn wants_name(&self) -> bool {
        !self.header.msg_name.is_null()
    }

    /// Gives the program the sender of a message that it has received.
    pub fn put_name(&mut self, name: &[u8]) {
        if self.wants_name() {
            let (address, length) =
                (self.header.msg_name as usize, self.header.msg_namelen as usize);
            Buffers::One(Piece { address, length }).put(0, name);
            self.header.msg_namelen = name.len() as u32;
        }
    }

    /// Whether a datagram was longer than the buffers.
    pub fn was_cut(&self) -> bool {
        self.header.msg_flags & libc::MSG_TRUNC != 0
    }

    /// What TCP gives has no sender and no control data.
    #[inline(always)]
    pub fn put_plain(&mut self, flags: i32) {
        let header = &mut self.header;
        (header.msg_namelen, header.msg_controllen, header.msg_flags) = (0, 0, flags);
    }

    #[inline(always)]
    pub fn has_control(&self) -> bool {
        self.header.msg_controllen != 0
    }

    /// Visits the descriptors in `SCM_RIGHTS` of a message that the kernel has taken: cmsg(3).
    pub fn each_passed(&self, mut visit: impl FnMut(i32)) {
        // SAFETY: the control data is as long as stated, and is read only by `Array`.
        let words = unsafe {
            Array::<i32>::new(self.header.msg_control as usize, self.header.msg_controllen / 4)
        };
        // A header is four words: two of length, the level and the type.
        let mut at = 0;
        while let Some(length @ 16..) = words.get(at) {
            if [words.get(at + 2), words.get(at + 3)]
                == [Some(libc::SOL_SOCKET), Some(libc::SCM_RIGHTS)]
            {
                (at + 4..at + length as usize / 4)
                    .filter_map(|at| words.get(at))
                    .for_each(&mut visit);
            }
            at += (length as usize).next_multiple_of(8) / 4;
        }
    }
}

/// Null, or a pointer to a `msghdr` whose own pointers are good for the call.
#[derive(Clone, Copy)]
pub struct Header(*mut msghdr);

impl Arg for Header {
    unsafe fn decode(word: usize) -> Self {
        Self(word as *mut msghdr)
    }
}

impl Header {
    pub fn get(self) -> Option<Message> {
        // SAFETY: `decode` was promised a header, and its vector.
        unsafe {
            let header = Array::<msghdr>::new(self.0 as usize, 1).get(0)?;
            let pieces = Array::new(header.msg_iov as usize, header.msg_iovlen);
            Some(Message { buffers: Buffers::Many(pieces), header })
        }
    }

    /// Gives the program what the kernel has said of a message that was received through this header.
    pub fn put(self, Message { header, .. }: &Message) {
        let Some(Message { header: old, .. }) = self.get() else { return };
        let new = msghdr {
            msg_namelen: header.msg_namelen,
            msg_controllen: header.msg_controllen,
            msg_flags: header.msg_flags,
            ..old
        };
        // SAFETY: `decode` was promised a header, and a receiver's is writable.
        unsafe { self.0.write_unaligned(new) };
    }
}

/// The headers of an array of `mmsghdr`, each with the place for its length.
///
/// # Safety
/// Until the call returns, `address` is null or points to `count` of them.
pub unsafe fn headers(address: usize, count: usize) -> impl Iterator<Item = (Header, Out<u32>)> {
    (0..count).map(move |index| {
        let entry = if address == 0 { 0 } else { address + index * size_of::<libc::mmsghdr>() };
        let length = if entry == 0 { 0 } else { entry + size_of::<msghdr>() };
        // SAFETY: the caller's promise.
        unsafe { (Header::decode(entry), Arg::decode(length)) }
    })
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
