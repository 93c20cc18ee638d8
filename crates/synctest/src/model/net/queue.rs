//! First-in, first-out collections on the private heap.

use crate::heap::List;

pub struct Queue<T> {
    /// A ring whose length is a power of two.
    ring: List<T>,
    head: u32,
    len: u32,
}

crate::heap::pack_fields!(Queue<T> { ring, head, len });

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { ring: List::new(), head: 0, len: 0 }
    }
}

impl<T: Copy> Queue<T> {
    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    fn place(&self, index: u32) -> u32 {
        (self.head + index) & (self.ring.len() - 1)
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> T {
        assert!(index < self.len);
        self.ring[self.place(index)]
    }

    pub fn set(&mut self, index: u32, item: T) {
        let place = self.place(index);
        self.ring[place] = item;
    }

    pub fn push(&mut self, item: T) {
        if self.len == self.ring.len() {
            self.ring.rotate_left(std::mem::take(&mut self.head) as usize);
            (0..self.len.max(2)).for_each(|_| self.ring.push(item));
        }
        self.set(self.len, item);
        self.len += 1;
    }

    pub fn pop(&mut self) -> Option<T> {
        if self.len == 0 {
            return None;
        }
        let item = self.ring[self.head];
        self.skip(1);
        Some(item)
    }

    /// Removes the first `count` items, which must be there.
    #[inline(always)]
    pub fn skip(&mut self, count: u32) {
        self.len -= count;
        self.head = if self.len == 0 { 0 } else { self.place(count) };
    }

    /// Keeps the first `len` items.
    pub fn truncate(&mut self, len: u32) {
        self.len = self.len.min(len);
    }
}

impl Queue<u8> {
    /// An empty queue that has grown past this gives its memory back.
    const KEPT: u32 = 1 << 18;

    pub fn extend(&mut self, bytes: &[u8]) {
        let len = self.len + bytes.len() as u32;
        if len > self.ring.len() {
            let mut ring = List::zeroed(len.next_power_of_two());
            let mut done = 0;
            while done < self.len {
                let piece = self.piece(done, self.len);
                (*ring)[done as usize..][..piece.len()].copy_from_slice(piece);
                done += piece.len() as u32;
            }
            (self.ring, self.head) = (ring, 0);
        }
        if len == self.len {
            return;
        }
        let (start, ring) = (self.place(self.len) as usize, &mut *self.ring);
        if start + bytes.len() <= ring.len() {
            ring[start..start + bytes.len()].copy_from_slice(bytes);
        } else {
            let (first, second) = bytes.split_at(ring.len() - start);
            ring[start..].copy_from_slice(first);
            ring[..second.len()].copy_from_slice(second);
        }
        self.len = len;
    }

    /// Adds bytes ahead of the rest.
    pub fn prepend(&mut self, bytes: &[u8]) {
        let mut rest = std::mem::take(self);
        self.extend(bytes);
        while let piece @ [_, ..] = rest.piece(0, rest.len) {
            self.extend(piece);
            rest.skip(piece.len() as u32);
        }
    }

    /// The bytes from index `from` that lie together, up to index `to`.
    pub fn piece(&self, from: u32, to: u32) -> &[u8] {
        if from >= to {
            return &[];
        }
        let start = self.place(from);
        let end =
            if to - from < self.ring.len() - start { start + to - from } else { self.ring.len() };
        &(*self.ring)[start as usize..end as usize]
    }

    #[inline(always)]
    pub fn shrink(&mut self) {
        if self.len == 0 && self.ring.len() > Self::KEPT {
            *self = Self::default();
        }
    }
}
