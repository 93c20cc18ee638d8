//! The one format in which values pass between processes.
//!
//! A simple value is its text. Any other is a row of frames, each a length, a colon and that many
//! bytes, so nothing needs escaping. A struct is its fields' names and values in turn. A reader
//! skips the fields that it does not know, since the other process may link another release.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// A value that can pass between processes.
pub trait Wire: Sized {
    /// Its bytes.
    fn encode(&self) -> Vec<u8>;
    /// The value that `bytes` stand for, unless they are malformed.
    fn decode(bytes: &[u8]) -> Option<Self>;
}

/// Implements [`Wire`] for a struct, given its fields, or for an enum, given its variants.
#[doc(hidden)]
#[macro_export]
macro_rules! __wire {
    (struct $name:ident { $($field:ident),* $(,)? }) => {
        impl $crate::__private::protocol::wire::Wire for $name {
            fn encode(&self) -> Vec<u8> {
                let row: &[&[u8]] = &[$(stringify!($field).as_bytes(), &self.$field.encode()),*];
                $crate::__private::protocol::wire::join(row)
            }
            fn decode(bytes: &[u8]) -> Option<Self> {
                use $crate::__private::protocol::wire::{Wire, field, split};
                let row = split(bytes);
                Some(Self { $($field: Wire::decode(field(&row, stringify!($field)))?),* })
            }
        }
    };
    (enum $name:ident { $($variant:ident $(($value:ident))?),* $(,)? }) => {
        impl $crate::__private::protocol::wire::Wire for $name {
            fn encode(&self) -> Vec<u8> {
                use $crate::__private::protocol::wire::join;
                match self {
                    $(Self::$variant $(($value))? => {
                        join(&[stringify!($variant).as_bytes() $(, &$value.encode())?])
                    })*
                }
            }
            fn decode(bytes: &[u8]) -> Option<Self> {
                match $crate::__private::protocol::wire::split(bytes)[..] {
                    $([name $(, $value)?] if name == stringify!($variant).as_bytes() => {
                        Some(Self::$variant $(($crate::__private::protocol::wire::Wire::decode($value)?))?)
                    })*
                    _ => None,
                }
            }
        }
    };
}

/// A row with a frame for each of `parts`. Two rows that are put end to end make one row.
pub fn join(parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut row = Vec::new();
    for part in parts {
        row.extend_from_slice(part.as_ref().len().to_string().as_bytes());
        row.push(b':');
        row.extend_from_slice(part.as_ref());
    }
    row
}

/// The contents of each frame. A last one that is cut short, as its writer died, is left out.
pub fn split(mut row: &[u8]) -> Vec<&[u8]> {
    let (mut parts, mut length) = (Vec::new(), 0_usize);
    while let [byte, rest @ ..] = row {
        match byte {
            b'0'..=b'9' if length < rest.len() => {
                (length, row) = (length * 10 + (*byte - b'0') as usize, rest);
            }
            b':' if length <= rest.len() => {
                parts.push(&rest[..length]);
                (length, row) = (0, &rest[length..]);
            }
            _ => break,
        }
    }
    parts
}

/// The value of the field called `name`. One that is missing reads as empty.
pub fn field<'a>(mut row: &[&'a [u8]], name: &str) -> &'a [u8] {
    while let [key, value, rest @ ..] = row {
        if *key == name.as_bytes() {
            return value;
        }
        row = rest;
    }
    &[]
}

macro_rules! as_text {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            fn encode(&self) -> Vec<u8> {
                self.to_string().into_bytes()
            }
            fn decode(bytes: &[u8]) -> Option<Self> {
                str::from_utf8(bytes).ok()?.parse().ok()
            }
        }
    )*};
}

as_text!(bool, i32, u32, u64, String);

impl Wire for OsString {
    fn encode(&self) -> Vec<u8> {
        self.as_bytes().to_vec()
    }
    fn decode(bytes: &[u8]) -> Option<Self> {
        Some(Self::from_vec(bytes.to_vec()))
    }
}

impl Wire for PathBuf {
    fn encode(&self) -> Vec<u8> {
        self.as_os_str().as_bytes().to_vec()
    }
    fn decode(bytes: &[u8]) -> Option<Self> {
        OsString::decode(bytes).map(Self::from)
    }
}

impl Wire for Duration {
    fn encode(&self) -> Vec<u8> {
        (self.as_secs(), self.subsec_nanos()).encode()
    }
    fn decode(bytes: &[u8]) -> Option<Self> {
        Wire::decode(bytes).map(|(seconds, nanos)| Self::new(seconds, nanos))
    }
}

/// How long after 1970 it is, and how long before.
impl Wire for SystemTime {
    fn encode(&self) -> Vec<u8> {
        let [after, before] =
            [self.duration_since(Self::UNIX_EPOCH), Self::UNIX_EPOCH.duration_since(*self)];
        (after.unwrap_or_default(), before.unwrap_or_default()).encode()
    }
    fn decode(bytes: &[u8]) -> Option<Self> {
        let (after, before) = Wire::decode(bytes)?;
        Self::UNIX_EPOCH.checked_add(after)?.checked_sub(before)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn encode(&self) -> Vec<u8> {
        self.as_ref().map_or(Vec::new(), |value| join(&[value.encode()]))
    }
    fn decode(bytes: &[u8]) -> Option<Self> {
        split(bytes).first().map_or(Some(None), |part| T::decode(part).map(Some))
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn encode(&self) -> Vec<u8> {
        join(&self.iter().map(T::encode).collect::<Vec<_>>())
    }
    fn decode(bytes: &[u8]) -> Option<Self> {
        split(bytes).into_iter().map(T::decode).collect()
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn encode(&self) -> Vec<u8> {
        join(&[self.0.encode(), self.1.encode()])
    }
    fn decode(bytes: &[u8]) -> Option<Self> {
        let [first, second] = split(bytes)[..] else { return None };
        Some((A::decode(first)?, B::decode(second)?))
    }
}
