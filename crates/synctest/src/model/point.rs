//! The places at which a seed may switch threads.

/// Where a running thread could be paused.
#[derive(Clone, Copy)]
pub struct Point {
    /// Names the place in the code, the same on every run. Its low bits are the flags below.
    pub site: u32,
    /// What the operation there works on, or zero for a call.
    pub address: usize,
    /// The stack pointer, or zero.
    pub stack: usize,
}

impl Point {
    /// The operation has been done. Otherwise it is about to be.
    pub const AFTER: u32 = 1;
    /// The operation only reads.
    pub const LOAD: u32 = 2;
    /// The operation is std's own bookkeeping, such as a reference count, which few races involve.
    pub const MINOR: u32 = 4;
    /// How many bits those take.
    pub const FLAGS: u32 = 3;

    /// The bits from this one on stand for the crate that the site is in. Zero is C, and every call.
    pub const CRATE: u32 = 26;

    /// Any call that has no site of its own.
    pub const CALL: Self = Self::call(0);
    /// A call that may have woken another thread.
    pub const WAKE: Self = Self::call(1);

    /// The sites of a thread that has blocked, stepped aside or ended.
    pub(super) const BLOCKED: u32 = 2 << Self::FLAGS;
    pub(super) const ASIDE: u32 = 3 << Self::FLAGS;
    pub(super) const ENDED: u32 = 4 << Self::FLAGS;
    /// The sites of the C library's locks.
    pub const LOCK: u32 = 5 << Self::FLAGS;
    pub const UNLOCK: u32 = 6 << Self::FLAGS;
    /// The first number that [`Point::call`] has free.
    pub const FREE: u32 = 7;
    /// Is added to the site of a call, for the choice between processes there.
    pub(super) const PROCESSES: u32 = 1 << (Self::CRATE - 1);

    pub const fn call(number: u32) -> Self {
        Self { site: number << Self::FLAGS, address: 0, stack: 0 }
    }

    #[inline(always)]
    pub fn is_after(&self) -> bool {
        self.site & Self::AFTER != 0
    }
}
