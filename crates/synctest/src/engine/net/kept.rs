//! The relay's descriptors, which stay out of the program's way.

use crate::heap::{List, Pack, Packed, Slab, Unpacker};
use crate::sys::io;
use crate::sys::net::{self, Owned};

/// A process's table of descriptors starts with 64 places, and to grow it takes the kernel
/// milliseconds. So the first few go in its upper half.
const LOW: std::ops::Range<i32> = 32..64;

/// Stands for a descriptor, whose number may change.
pub type Slot = u32;

#[derive(Default)]
pub struct Kept {
    all: Slab<Owned>,
    /// By number.
    slots: List<Option<Slot>>,
}

crate::heap::pack_fields!(Kept { all, slots });

impl Pack for Owned {
    fn pack(&self, to: &mut Packed) {
        self.0.pack(to);
    }

    fn unpack(from: &mut Unpacker<'_>) -> Self {
        Self(i32::unpack(from))
    }
}

fn copy_out_of_the_way(fd: i32) -> Option<Owned> {
    let near = Owned(io::duplicate(fd, LOW.start));
    if LOW.contains(&near.0) {
        return Some(near);
    }
    [Owned(net::copy_past_limit(fd)), near].into_iter().find(|copy| copy.0 >= 0)
}

impl Kept {
    /// `None` if `fd` is an error.
    pub(super) fn keep(&mut self, fd: Owned) -> Option<Slot> {
        if fd.0 < 0 {
            return None;
        }
        let slot = self.all.insert(copy_out_of_the_way(fd.0).unwrap_or(fd));
        self.note(slot);
        Some(slot)
    }

    fn note(&mut self, slot: Slot) {
        let number = self.all[slot].0 as u32;
        while self.slots.len() <= number {
            self.slots.push(None);
        }
        self.slots[number] = Some(slot);
    }

    #[inline(always)]
    pub(super) fn fd(&self, slot: Slot) -> i32 {
        self.all[slot].0
    }

    pub(super) fn is_open(&self, slot: Slot) -> bool {
        self.all.get(slot).is_some()
    }

    pub(super) fn close(&mut self, slot: Slot) {
        let fd = self.all.remove(slot);
        self.slots[fd.0 as u32] = None;
    }

    pub(super) fn has(&self, fd: i32) -> bool {
        matches!(self.slots.get(fd as usize), Some(Some(_)))
    }

    pub(super) fn numbers(&self) -> impl Iterator<Item = i32> {
        self.all.iter().map(|(_, fd)| fd.0)
    }

    /// One more than the highest number that it has used.
    pub(super) fn limit(&self) -> u32 {
        self.slots.len()
    }

    /// Moves a descriptor away from the number `fd`, if there is one. The caller is about to replace it.
    pub fn vacate(&mut self, fd: i32) {
        if let Some(&Some(slot)) = self.slots.get(fd as usize)
            && let Some(copy) = copy_out_of_the_way(fd)
        {
            (self.all[slot], self.slots[fd as u32]) = (copy, None);
            self.note(slot);
        }
    }
}
