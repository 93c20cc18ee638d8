//! Waits that involve more than one address.

use crate::engine::core::Handle;
use crate::event::Waker;
use crate::model::{Block, Key};

/// Moves up to `most` of the bubble's waiters from one address to another, and returns how many.
pub fn requeue_on(handle: &mut Handle, from: usize, to: usize, most: u32) -> u32 {
    handle.outside().expect_wake(to);
    handle.model.requeue(Key(from as u64), Key(to as u64), most)
}

/// Blocks on all of `addresses` for as long as `must_wait`. Gives the place of the one that was
/// woken, if any, and what ended the wait.
pub fn wait_on_any(
    handle: &mut Handle,
    block: &Block,
    addresses: impl Iterator<Item = usize>,
    must_wait: impl Fn() -> bool,
) -> (Option<usize>, Option<Waker>) {
    for address in addresses {
        handle.outside().expect_wake(address);
        handle.model.add_choice(Key(address as u64));
    }
    let is_over = |handle: &mut Handle| handle.model.is_choice_woken() || !must_wait();
    let waker = if must_wait() { handle.block_until(block, is_over) } else { None };
    (handle.model.take_choice(), waker)
}
