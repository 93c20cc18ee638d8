//! Numbered slots that are used again once they are freed.

use super::{List, Pack, Packed, Unpacker};
use std::ops::{Index, IndexMut};

pub struct Slab<T> {
    slots: List<Option<T>>,
    free: List<u32>,
}

impl<T> Slab<T> {
    pub fn insert(&mut self, item: T) -> u32 {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[index] = Some(item);
        index
    }

    /// The slot that the next item will get.
    pub fn next_index(&self) -> u32 {
        self.free.last().copied().unwrap_or(self.slots.len())
    }

    pub fn remove(&mut self, index: u32) -> T {
        self.free.push(index);
        self.slots[index].take().expect("the slot is in use")
    }

    pub fn get(&self, index: u32) -> Option<&T> {
        self.slots.get(index as usize)?.as_ref()
    }

    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.slots.len() - self.free.len()
    }

    /// How many slots there are, free ones included.
    pub fn capacity(&self) -> u32 {
        self.slots.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(self.slots.iter()).filter_map(|(index, slot)| Some((index, slot.as_ref()?)))
    }

    /// The slots in use, as a copy that outlasts changes to the slab.
    pub fn indices(&self) -> List<u32> {
        self.iter().map(|(index, _)| index).collect()
    }

    pub fn clear(&mut self) {
        self.slots.clear();
        self.free.clear();
    }
}

impl<T: Pack> Pack for Slab<T> {
    fn pack(&self, to: &mut Packed) {
        self.slots.len().pack(to);
        for slot in self.slots.iter() {
            slot.is_some().pack(to);
            slot.iter().for_each(|item| item.pack(to));
        }
        self.free.pack(to);
    }

    fn unpack(from: &mut Unpacker<'_>) -> Self {
        let slots = (0..u32::unpack(from)).map(|_| bool::unpack(from).then(|| T::unpack(from)));
        Self { slots: slots.collect(), free: List::unpack(from) }
    }
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { slots: List::new(), free: List::new() }
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        let Some(item) = &self.slots[index] else { panic!("the slot is free") };
        item
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        let Some(item) = &mut self.slots[index] else { panic!("the slot is free") };
        item
    }
}
