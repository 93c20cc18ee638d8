//! Takes the relay across an exec of the first process, so that connections and listeners go on.
//!
//! Its descriptors stay open, and the rest of it waits in a file in memory.

use super::Relay;
use crate::engine::tree::LAYOUT;
use crate::heap::{List, Pack, Packed, Unpacker};
use crate::sys::net::Owned;
use crate::sys::{io, processes};

/// The new program may have another build of synctest linked into it.
const BUILD: u64 = LAYOUT ^ size_of::<Relay>() as u64;

impl Relay {
    /// Called just before the exec. [`Self::stay`] must follow if that fails.
    pub fn pack_into(&mut self, file: i32) {
        self.make_all_public(false);
        self.advance(self.network.now());
        let (numbers, mut bytes) = (self.kept.numbers().collect::<List<_>>(), Packed::new());
        numbers.pack(&mut bytes);
        BUILD.pack(&mut bytes);
        self.pack(&mut bytes);
        if io::write_whole(file, &bytes) {
            numbers.iter().chain([&file]).for_each(|&fd| _ = processes::set_inheritable(fd, true));
        }
    }

    pub fn stay(&mut self) {
        self.kept.numbers().for_each(|fd| _ = processes::set_inheritable(fd, false));
    }

    /// `None` if the relay is lost. Its connections have then been closed.
    ///
    /// # Safety
    /// `file` is the one that this process gave to [`Self::pack_into`] before its last exec.
    pub unsafe fn unpack_from(file: i32) -> Option<Self> {
        let bytes = io::read_whole(file)?;
        drop(Owned(file));
        // SAFETY: every build packs the integers at the start alike, and `BUILD` vouches for the rest.
        let from = &mut unsafe { Unpacker::new(&bytes) };
        let numbers = List::<i32>::unpack(from);
        if u64::unpack(from) != BUILD {
            numbers.iter().for_each(|&fd| drop(Owned(fd)));
            return None;
        }
        let mut relay = Self::unpack(from);
        relay.stay();
        relay.forget_endpoints();
        Some(relay)
    }
}
