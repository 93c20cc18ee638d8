//! A hash map from 64-bit keys, on the private heap.

use super::List;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// Spreads a key's bits, by Fibonacci hashing.
#[inline(always)]
pub const fn scatter(key: u64) -> u32 {
    ((key as u128 * 0x9E37_79B9_7F4A_7C15) >> 32) as u32
}

/// A key that stands for all of `parts`.
pub fn key(parts: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(parts)
}

pub struct Map<V> {
    buckets: List<List<(u64, V)>>,
    len: u32,
}

crate::heap::pack_fields!(Map<V> { buckets, len });

impl<V: Copy> Map<V> {
    fn bucket(&self, key: u64) -> u32 {
        scatter(key) & (self.buckets.len() - 1)
    }

    pub fn get(&self, key: u64) -> Option<V> {
        if self.len == 0 {
            return None;
        }
        self.buckets[self.bucket(key)].iter().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    pub fn entries(&self) -> impl Iterator<Item = (u64, V)> {
        self.buckets.iter().flat_map(|bucket| bucket.iter()).copied()
    }

    pub fn insert(&mut self, key: u64, value: V) {
        self.remove(key);
        if self.len == self.buckets.len() {
            let doubled = (0..(self.len * 2).max(8)).map(|_| List::new()).collect();
            let old = std::mem::replace(&mut self.buckets, doubled);
            old.iter().flat_map(|bucket| bucket.iter()).for_each(|&entry| self.place(entry));
        }
        self.place((key, value));
        self.len += 1;
    }

    /// The value for `key`, which is `first` if there was none.
    pub fn entry(&mut self, key: u64, first: V) -> &mut V {
        if self.len != 0 {
            let (bucket, mut index) = (self.bucket(key), 0);
            while index < self.buckets[bucket].len() {
                if self.buckets[bucket][index].0 == key {
                    return &mut self.buckets[bucket][index].1;
                }
                index += 1;
            }
        }
        self.insert(key, first);
        self.entry(key, first)
    }

    fn place(&mut self, entry: (u64, V)) {
        let bucket = self.bucket(entry.0);
        self.buckets[bucket].push(entry);
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        let value = self.get(key)?;
        let bucket = self.bucket(key);
        self.buckets[bucket].retain(|entry| entry.0 != key);
        self.len -= 1;
        Some(value)
    }
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self { buckets: List::new(), len: 0 }
    }
}
