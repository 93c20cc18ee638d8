//! Copies values into one run of bytes and back, so that they can outlast an exec.

use super::List;
use std::mem::MaybeUninit;

/// Values in the form that [`Pack`] gives them. Their padding is uninitialised.
pub type Packed = List<MaybeUninit<u8>>;

/// What has yet to be unpacked.
pub struct Unpacker<'a>(&'a [MaybeUninit<u8>]);

impl<'a> Unpacker<'a> {
    /// # Safety
    /// The caller unpacks the types that were packed, in the same order and with the same layout. None
    /// of them holds a reference.
    pub unsafe fn new(bytes: &'a [MaybeUninit<u8>]) -> Self {
        Self(bytes)
    }
}

pub trait Pack {
    fn pack(&self, to: &mut Packed);
    fn unpack(from: &mut Unpacker<'_>) -> Self;
}

impl<T: Copy> Pack for T {
    fn pack(&self, to: &mut Packed) {
        let start = std::ptr::from_ref(self).cast();
        // SAFETY: these are the value's bytes, and any of them may be uninitialised.
        unsafe { std::slice::from_raw_parts(start, size_of::<T>()) }
            .iter()
            .for_each(|&b| to.push(b));
    }

    fn unpack(from: &mut Unpacker<'_>) -> Self {
        let own;
        (own, from.0) = from.0.split_at(size_of::<T>());
        // SAFETY: the unpacker was promised that a `T` comes next.
        unsafe { own.as_ptr().cast::<T>().read_unaligned() }
    }
}

impl<T: Pack> Pack for List<T> {
    fn pack(&self, to: &mut Packed) {
        self.len().pack(to);
        self.iter().for_each(|item| item.pack(to));
    }

    fn unpack(from: &mut Unpacker<'_>) -> Self {
        (0..u32::unpack(from)).map(|_| T::unpack(from)).collect()
    }
}

/// Implements [`Pack`] for a struct. The compiler checks that every field is named.
macro_rules! pack_fields {
    ($name:ident $(<$item:ident>)? { $($field:ident),* $(,)? }) => {
        impl $(<$item: Copy>)? $crate::heap::Pack for $name $(<$item>)? {
            fn pack(&self, to: &mut $crate::heap::Packed) {
                $($crate::heap::Pack::pack(&self.$field, to);)*
            }

            fn unpack(from: &mut $crate::heap::Unpacker<'_>) -> Self {
                Self { $($field: $crate::heap::Pack::unpack(from)),* }
            }
        }
    };
}
pub(crate) use pack_fields;
