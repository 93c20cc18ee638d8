//! A list that needs no heap, since the heaps are among what is rewound.

/// Up to `N` items. All zeros is an empty list.
pub struct Few<T, const N: usize> {
    pub len: usize,
    pub items: [T; N],
}

impl<T, const N: usize> Few<T, N> {
    /// `None` if it is full.
    pub fn push(&mut self, item: T) -> Option<()> {
        *self.items.get_mut(self.len)? = item;
        self.len += 1;
        Some(())
    }

    pub fn all(&self) -> &[T] {
        &self.items[..self.len]
    }
}
