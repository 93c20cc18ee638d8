//! A growable array on the private heap.

use super::private;
use std::alloc::Layout;
use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::ptr;

/// Like `Vec`, indexed by `u32`. The first `len` of `capacity` items are initialised.
pub struct List<T> {
    items: *mut T,
    len: u32,
    capacity: u32,
}

impl<T> List<T> {
    pub const fn new() -> Self {
        Self { items: ptr::dangling_mut(), len: 0, capacity: 0 }
    }

    /// A list that takes this many items without allocating.
    pub fn with_capacity(capacity: u32) -> Self {
        let mut list = Self::new();
        list.grow_to(capacity);
        list
    }

    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> *mut T {
        // Plain arithmetic, because `add` is a checked call in a debug build.
        (self.items as usize + index as usize * const { size_of::<T>() }) as *mut T
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn push(&mut self, item: T) {
        if self.len == self.capacity {
            self.grow_to(if self.len < 2 { 4 } else { self.len * 2 });
        }
        // SAFETY: `len < capacity`, so the slot is allocated and holds nothing.
        unsafe { self.slot(self.len).write(item) };
        self.len += 1;
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        if self.len == 0 {
            return None;
        }
        self.len -= 1;
        // SAFETY: the slot was initialised, and is now past `len`, so it is not read again.
        Some(unsafe { self.slot(self.len).read() })
    }

    /// Removes an item and keeps the order of the rest.
    pub fn remove(&mut self, index: u32) -> T {
        self.deref_mut()[index as usize..].rotate_left(1);
        self.pop().expect("`rotate_left` needs an item")
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut kept = 0;
        for index in 0..self.len {
            if keep(&self[index]) {
                self.swap(kept as usize, index as usize);
                kept += 1;
            }
        }
        self.truncate(kept);
    }

    fn truncate(&mut self, len: u32) {
        if const { !std::mem::needs_drop::<T>() } {
            self.len = len;
        }
        while self.len > len {
            self.pop();
        }
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        if self.len != 0 {
            self.truncate(0);
        }
    }

    fn layout(capacity: u32) -> Layout {
        Layout::array::<T>(capacity as usize).expect("a list fits the address space")
    }

    #[cold]
    fn grow_to(&mut self, capacity: u32) {
        let items = private::allocate(Self::layout(capacity)).cast::<T>();
        // SAFETY: the new block is distinct and larger, and the old one is not read again.
        unsafe { ptr::copy_nonoverlapping(self.items, items, self.len as usize) };
        self.release();
        (self.items, self.capacity) = (items, capacity);
    }

    fn release(&mut self) {
        if self.capacity != 0 {
            // SAFETY: `grow_to` allocated the block with this layout, and both callers forget it.
            unsafe { private::free(self.items.cast(), Self::layout(self.capacity)) };
        }
    }
}

impl List<u8> {
    pub fn zeroed(len: u32) -> Self {
        let mut list = Self::new();
        if len != 0 {
            list.grow_to(len);
            // SAFETY: the block has room for that many bytes.
            unsafe { list.items.write_bytes(0, len as usize) };
            list.len = len;
        }
        list
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for List<T> {
    fn drop(&mut self) {
        self.clear();
        self.release();
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut list = Self::new();
        items.into_iter().for_each(|item| list.push(item));
        list
    }
}

impl<T> Index<u32> for List<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        assert!(index < self.len);
        // SAFETY: items below `len` are initialised.
        unsafe { &*self.slot(index) }
    }
}

impl<T> IndexMut<u32> for List<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        assert!(index < self.len);
        // SAFETY: items below `len` are initialised, and `&mut self` makes the borrow unique.
        unsafe { &mut *self.slot(index) }
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` items are initialised, and the pointer is aligned even if none is.
        unsafe { std::slice::from_raw_parts(self.items, self.len as usize) }
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `&mut self` makes the borrow unique.
        unsafe { std::slice::from_raw_parts_mut(self.items, self.len as usize) }
    }
}
