//! The program's socket addresses and messages, as types that are safe to use.

use super::{Array, Buffers, Piece};
use crate::calls::Reply;
use crate::calls::Stop::Failed;
use crate::calls::args::{Arg, In, Out};
use crate::calls::reply::from_kernel;
use crate::engine::io::Direction;
use crate::sys::kernel::{raw, zeroed};
use crate::sys::net::Address;
use libc::{iovec, msghdr};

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
