//! Waits and wakes that threads and processes outside the bubble may take part in.

use crate::engine::carrier::waiters::{is_on_own_stack, wake_bubbles};
use crate::engine::core::Handle;
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Key, Recheck};
use crate::report::Cause;
use crate::sys::kernel;
use crate::sys::objects::Objects;

/// Runs `wait` with the clock held for something outside that only this thread knows of.
pub fn holding<T>(
    handle: &mut Handle,
    hold: Option<Hold>,
    wait: impl FnOnce(&mut Handle) -> T,
) -> T {
    let id = handle.model.current;
    if let Some(hold) = hold {
        handle.world.outside.holds.push((id, hold));
        handle.world.outside.heard = true;
    }
    let result = wait(handle);
    handle.world.outside.holds.retain(|&(holder, _)| holder != id);
    result
}

/// Blocks on the address in `block.key` for as long as `must_wait`. `None` means that there was
/// no need to, or no longer is. Nothing that a waker outside does meanwhile is missed.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn wait_on(
    handle: &mut Handle,
    block: &Block,
    mut must_wait: impl FnMut() -> bool,
) -> Option<Waker> {
    let (address, id) = (block.key.0 as usize, handle.model.current);
    handle.world.outside.presence.count(address);
    let mut waker = None;
    if must_wait() {
        let is_brief = handle.world.outside.sharing.is_shared && may_be_held_briefly(handle, block);
        if is_brief {
            handle.world.outside.sharing.brief.push((id, address, None));
        }
        let jumps = handle.model.jumps;
        waker = handle.block_until(block, |_| !must_wait());
        if is_brief {
            handle.world.outside.sharing.brief.retain(|&(waiter, ..)| waiter != id);
        }
        if matches!(waker, Some(Waker::Outside)) {
            // A wake for an earlier user of this address changes nothing here.
            let is_meant = block.wait == Wait::Condition || !must_wait();
            woken_from_outside(handle, address, is_meant && jumps != handle.model.jumps);
        }
    }
    waker
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn may_be_held_briefly(handle: &mut Handle, block: &Block) -> bool {
    let address = block.key.0 as usize;
    let has_yielded = handle.threads().take_yield();
    // One of libc's own locks, or a mutex whose owner is not a thread of the bubble.
    if matches!((block.wait, block.recheck), (Wait::Futex | Wait::Mutex, Recheck::Yes)) {
        return true;
    }
    let is_static = handle.threads().is_static(address);
    (is_static || (has_yielded && is_on_own_stack(address)))
        && handle.world.outside.sharing.is_own.get(address as u64) != Some(true)
}

#[cold]
fn woken_from_outside(handle: &mut Handle, address: usize, is_too_late: bool) {
    handle.world.outside.heard = true;
    let sharing = &mut handle.world.outside.sharing;
    if Objects::get().is_static(address) {
        sharing.is_own.insert(address as u64, false);
    }
    if is_too_late && sharing.is_shared && sharing.helpers_seen_at.is_none() {
        handle.fail(Cause::Shared(handle.model.number()));
    }
}

/// Wakes up to `most` waiters on `address`, here first. `in_kernel` wakes the number that it is
/// given among real threads, and returns how many it did.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn wake_on(
    handle: &mut Handle,
    address: usize,
    mask: u32,
    most: u32,
    in_kernel: impl FnOnce(u32) -> u32,
) -> u32 {
    let model = &mut handle.model;
    let woken = model.wake(Key(address as u64), mask, most, Waker::Thread(model.number()));
    if woken == most {
        return woken;
    }
    let census = handle.world.outside.presence.census(address);
    if census.has_other_bubbles {
        wake_bubbles(address, Some(handle.carrier));
    }
    if !census.has_any_in_kernel {
        return woken;
    }
    let strangers = in_kernel(most - woken);
    if strangers != 0 && census.has_lasting_in_kernel {
        woke_outside(handle, address);
    }
    woken + strangers
}

#[cold]
fn woke_outside(handle: &mut Handle, address: usize) {
    handle.world.outside.heard = true;
    let number = handle.model.number();
    let sharing = &mut handle.world.outside.sharing;
    if sharing.has_helpers() || Objects::get().is_static(address) {
        return;
    }
    if sharing.is_shared {
        sharing.culprit = Some(number);
    } else {
        sharing.stranger_woken_at = Some(kernel::real_now());
    }
}
