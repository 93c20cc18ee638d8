//! What a handler gives back.

/// The call's result, or why it has none.
pub type Reply = Result<usize, Stop>;

/// Its tag is a whole word, because a debug build copies a reply word by word, and a load that is
/// wider than the store before it stalls the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Stop {
    /// It fails with this error number.
    Failed(i32),
    /// It is to be made for real, outside the engine.
    Forward,
    /// It is to be made again, once the thread has left the engine.
    Restart,
}

/// The reply for what a real system call returned.
#[inline(always)]
pub fn from_kernel(result: isize) -> Reply {
    if result < 0 && result > -4096 {
        Err(Stop::Failed(-result as i32))
    } else {
        Ok(result as usize)
    }
}
