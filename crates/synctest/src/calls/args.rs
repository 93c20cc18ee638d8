//! The arguments of a call, as types.
//!
//! The program answers for its pointers once, when [`decode!`] turns its words into these types. A
//! handler that takes them is safe code. None of them may be kept beyond its call.

use crate::sys::arch::{Args, syscall};
use std::marker::PhantomData;

/// A type that one word of a call can stand for.
pub trait Arg {
    /// # Safety
    /// Until the call returns, `word` is what the type's own documentation says.
    unsafe fn decode(word: usize) -> Self;
}

/// `decode!(handler(handle, a, b))` calls the handler with each word as the type that it takes. It
/// is unsafe as [`Arg::decode`] is.
macro_rules! decode {
    ($($name:ident)::+($handle:expr $(, $word:expr)*)) => {
        $($name)::+($handle $(, $crate::calls::args::Arg::decode($word as usize))*)
    };
}
pub(crate) use decode;

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl Arg for $number {
            #[inline(always)]
            unsafe fn decode(word: usize) -> Self {
                word as Self
            }
        }
    )*};
}
numbers!(i32 u32 i64 u64 usize);

/// Null, or a pointer to a `T` that the call reads.
#[derive(Clone, Copy)]
pub struct In<T>(usize, PhantomData<*const T>);

impl<T> Arg for In<T> {
    #[inline(always)]
    unsafe fn decode(word: usize) -> Self {
        Self(word, PhantomData)
    }
}

impl<T: Copy> In<T> {
    #[inline(always)]
    pub fn get(self) -> Option<T> {
        // SAFETY: `decode` was promised a `T`.
        if self.0 == 0 { None } else { Some(unsafe { (*(self.0 as *const Unaligned<T>)).0 }) }
    }
}

/// Null, or a pointer to room for a `T` that the call fills.
#[derive(Clone, Copy)]
pub struct Out<T>(usize, PhantomData<*mut T>);

impl<T> Arg for Out<T> {
    #[inline(always)]
    unsafe fn decode(word: usize) -> Self {
        Self(word, PhantomData)
    }
}

impl<T: Copy> Out<T> {
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Gives the program a result, if it asked for one.
    #[inline(always)]
    pub fn put(self, value: T) {
        if self.0 != 0 {
            // SAFETY: `decode` was promised room for a `T`.
            unsafe { (*(self.0 as *mut Unaligned<T>)).0 = value };
        }
    }
}

/// The kernel takes any alignment. In a debug build this is far faster than `read_unaligned`.
#[repr(C, packed)]
struct Unaligned<T>(T);

/// A system call that is sound to make, for a handler that passes its arguments on to the kernel.
#[derive(Clone, Copy)]
pub struct Call {
    number: i64,
    args: Args,
}

impl Call {
    /// # Safety
    /// The call is sound with these arguments, until the program's call returns.
    pub unsafe fn new(number: i64, args: Args) -> Self {
        Self { number, args }
    }

    /// Makes it for real, from inside the engine. It must not block.
    pub fn make(&self) -> super::Reply {
        // SAFETY: `new` was promised that.
        super::reply::from_kernel(unsafe { syscall(self.number, &self.args) })
    }
}
