//! Waits and wakes that threads and processes outside the bubble may take part in.

use crate::engine::carrier::waiters::{is_on_own_stack, wake_bubbles, would_give_work};
use crate::engine::core::{Engine, Handle};
use crate::event::{Hold, Wait, Waker};
use crate::model::{Block, Key, NEVER, Recheck};
use crate::report::Cause;
use crate::sys::objects::Objects;
use crate::sys::{arch, kernel};

/// Runs `wait` with the clock held for something outside that only this thread knows of.
pub fn holding<T>(
    handle: &mut Handle,
    hold: Option<Hold>,
    wait: impl FnOnce(&mut Handle) -> T,
) -> T {
    let Some(hold) = hold else { return wait(handle) };
    let id = handle.model.current;
    handle.world.outside.declare(id, hold);
    let result = wait(handle);
    handle.world.outside.retract(id);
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
    let engine = &mut **handle;
    let (address, id) = (block.key.0 as usize, engine.model.current);
    engine.world.outside.expect_wake(address);
    if !must_wait() {
        return None;
    }
    let is_lock = engine.world.outside.is_process_shared() && may_be_held_outside(engine, block);
    let mut may_reorder = false;
    if is_lock {
        may_reorder = engine.model.has_runnable() || engine.model.is_seeded();
        engine.world.outside.begin_lock_wait(id, engine.model.now());
    }
    let jumps = engine.model.jumps;
    let waker = handle.block_until(block, |_| !must_wait());
    if is_lock {
        handle.world.outside.end_lock_wait(id);
        // If a thread outside had the lock, it has had a say in the order of this bubble's threads.
        if may_reorder && matches!(waker, None | Some(Waker::Outside)) {
            handle.model.note_unrepeatable(Hold::StaticLock);
        }
    } else if matches!(waker, Some(Waker::Outside)) {
        // A wake may be a late one for an earlier user of this address.
        let is_meant = block.wait == Wait::Condition || !must_wait();
        woken_from_outside(handle, is_meant, jumps != handle.model.jumps);
    }
    waker
}

/// [`wait_on`], for a word that other processes may wake.
pub fn wait_on_shared(
    handle: &mut Handle,
    block: &Block,
    must_wait: impl FnMut() -> bool,
) -> Option<Waker> {
    let (id, address) = (handle.model.current, block.key.0 as usize);
    match &mut handle.world.tree {
        Some(tree) => tree.begin_shared_wait(id, address),
        None => handle.world.early_waits.push((id, address)),
    }
    let waker = wait_on(handle, block, must_wait);
    handle.world.early_waits.retain(|&(other, _)| other != id);
    handle.world.tree.iter_mut().for_each(|tree| tree.end_shared_wait(id, address));
    waker
}

/// Passes a wake on to the other processes of the bubble. Returns how many may be waiting for it.
pub fn wake_shared(handle: &mut Handle, address: usize) -> u32 {
    match &mut handle.world.tree {
        Some(tree) => tree.wake_shared(address),
        None => 0,
    }
}

/// Whether this may be a wait for a static lock that another test holds. A futex does not say what it
/// stands for, nor who holds it.
#[cfg_attr(not(debug_assertions), inline(always))]
fn may_be_held_outside(engine: &mut Engine, block: &Block) -> bool {
    let address = block.key.0 as usize;
    let recent = engine.threads.recent(engine.model.current);
    let has_yielded = recent.take_yield();
    match (block.wait, block.recheck) {
        // One of libc's own locks, or a mutex whose owner is not a thread of the bubble.
        (Wait::Futex | Wait::Mutex, Recheck::Yes) => true,
        (Wait::Mutex | Wait::Condition, _) => false,
        _ if has_yielded && is_in_lock_queue(address) => true,
        // std's locks have no timeouts, so this is a condition variable or a channel.
        (Wait::Futex, _) if block.deadline.at != NEVER => false,
        _ => recent.is_static(address),
    }
}

/// Some locks yield for a while, and then park each waiter on a word of the waiter's own. That is
/// in its frame, or else in a thread-local record that has the lock's address close by.
#[cold]
fn is_in_lock_queue(address: usize) -> bool {
    const THREAD_LOCALS: usize = 16 << 10;
    const RECORD: usize = 40;
    let is_static = |word| Objects::get().is_static(word as usize);
    is_on_own_stack(address)
        || (address.abs_diff(arch::thread_pointer()) < THREAD_LOCALS
            && (address - RECORD..address + RECORD)
                .step_by(8)
                .any(|near| kernel::read_word(near & !7).is_some_and(is_static)))
}

#[cold]
fn woken_from_outside(handle: &mut Handle, is_meant: bool, has_jumped: bool) {
    handle.model.note_unrepeatable(Hold::Thread);
    let outside = &mut handle.world.outside;
    if !is_meant || outside.had_helpers() {
        return outside.note_contact();
    }
    // The waker knows of this bubble, and may have more for it.
    outside.note_work_sent();
    if has_jumped && outside.is_process_shared() && outside.overruled().is_none() {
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
    let others = handle.world.outside.other_waiters(address);
    if others.in_bubbles {
        wake_bubbles(address, Some(handle.carrier));
    }
    if !others.in_kernel {
        return woken;
    }
    let is_work = would_give_work(address);
    let woken_outside = in_kernel(most - woken);
    if is_work.unwrap_or(woken_outside != 0) {
        handle.model.note_unrepeatable(Hold::Thread);
        handle.world.outside.note_work_sent();
    }
    woken + woken_outside
}
