//! The newer calls on futexes: `futex_waitv`, `futex_wake`, `futex_wait` and `futex_requeue`.
//!
//! They are described in the kernel's `kernel/futex/syscalls.c`. A kernel that lacks them says so, and
//! then a bubble does too. Flags beyond those for a plain 32-bit word are left to the kernel.
#![allow(non_upper_case_globals)]

use super::{Futex, deadline, rare, wait, wake};
use crate::calls::Stop::{Failed, Forward};
use crate::calls::args::{Arg, In};
use crate::calls::waiting::interrupted;
use crate::calls::{Reply, Stop};
use crate::engine::Handle;
use crate::engine::carrier::waiters;
use crate::engine::running::wait_on_any;
use crate::event::{Wait, Waker};
use crate::heap::List;
use crate::model::{Block, Deadline, Key, Scale, Stamp, Turn};
use crate::sys::arch::{Args, syscall};
use crate::sys::{kernel, tls};
use libc::{EAGAIN, EINVAL, SYS_futex_waitv};
use std::sync::atomic::Ordering::SeqCst;

const SYS_futex_wake: i64 = 454;
const SYS_futex_wait: i64 = 455;
const SYS_futex_requeue: i64 = 456;

/// From `linux/futex.h`.
const FUTEX2_SIZE_U32: u32 = 2;
const FUTEX2_PRIVATE: u32 = 128;
const FUTEX_WAITV_MAX: u32 = 128;

/// `struct futex_waitv`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    value: u64,
    address: usize,
    flags: u32,
    reserved: u32,
}

/// A futex, and the value that it is expected to have.
type Expectation = (Futex, u32);

pub fn is_futex2(number: i64) -> bool {
    matches!(number, SYS_futex_waitv | SYS_futex_wake | SYS_futex_wait | SYS_futex_requeue)
}

/// # Safety
/// As for [`Futex::at`].
unsafe fn decode_futex(address: usize, flags: u32) -> Result<Futex, Stop> {
    // SAFETY: the caller's promise. The private flag is the same in both interfaces.
    let futex = unsafe { Futex::at(address, flags as usize) };
    futex.filter(|_| flags & !FUTEX2_PRIVATE == FUTEX2_SIZE_U32).ok_or(Forward)
}

/// `Forward` for a list that the kernel is left to judge.
///
/// # Safety
/// `list` is null, or has `count` entries that each name a word.
unsafe fn decode_list(list: usize, count: u32) -> Result<List<Expectation>, Stop> {
    if list == 0 || !(1..=FUTEX_WAITV_MAX).contains(&count) {
        return Err(Forward);
    }
    // SAFETY: the caller's promise.
    let decode = |index: u32| unsafe {
        let entry = In::<Entry>::decode(list + index as usize * size_of::<Entry>()).get();
        let entry = entry.filter(|entry| entry.reserved == 0).ok_or(Forward)?;
        let value = entry.value.try_into().map_err(|_| Forward)?;
        Ok((decode_futex(entry.address, entry.flags)?, value))
    };
    (0..count).map(decode).collect()
}

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe fn dispatch(handle: &mut Handle, number: i64, args: &Args) -> Option<Reply> {
    // SAFETY: the caller's promise.
    is_futex2(number).then(|| unsafe { decode(handle, number, args) })
}

unsafe fn decode(handle: &mut Handle, number: i64, &[a, b, c, d, e, f]: &Args) -> Reply {
    // SAFETY: the caller's promise. With no arguments each of the calls is invalid, and does nothing.
    unsafe {
        match -syscall(number, &[0; 6]) as i32 {
            EINVAL => {}
            errno => return Err(Failed(errno)),
        }
        match number {
            SYS_futex_wake => wake_some(handle, decode_futex(a, d as u32)?, mask(b)?, c as i32),
            SYS_futex_wait => {
                let (futex, value) =
                    (decode_futex(a, d as u32)?, b.try_into().map_err(|_| Forward)?);
                let (mask, deadline) = (mask(c)?, deadline_on(handle, In::decode(e), f as i32)?);
                wait(handle, futex, value, mask, deadline, false)
            }
            _ if (if number == SYS_futex_waitv { c } else { b }) as u32 != 0 => Err(Failed(EINVAL)),
            SYS_futex_waitv => {
                let list = decode_list(a, b as u32)?;
                let deadline = deadline_on(handle, In::decode(d), e as i32)?;
                wait_for_any(handle, &list, deadline)
            }
            _ => {
                let list = decode_list(a, 2)?;
                rare::requeue(handle, [list[0].0, list[1].0], [c, d], Some(list[0].1))
            }
        }
    }
}

fn mask(word: usize) -> Result<u32, Stop> {
    u32::try_from(word).ok().filter(|&mask| mask != 0).ok_or(Failed(EINVAL))
}

fn deadline_on(handle: &mut Handle, timeout: In<Stamp>, clock: i32) -> Result<Deadline, Stop> {
    let scale = match clock {
        libc::CLOCK_REALTIME => Scale::Calendar,
        _ if clock == libc::CLOCK_MONOTONIC || timeout.get().is_none() => Scale::Monotonic,
        _ => return Err(Failed(EINVAL)),
    };
    deadline(handle, timeout, Some(scale)).ok_or(Failed(EINVAL))
}

/// Unlike the older call, it wakes none when it is asked for none.
fn wake_some(handle: &mut Handle, futex: Futex, mask: u32, most: i32) -> Reply {
    let woken = if most == 0 { 0 } else { wake(handle, futex, most.max(1) as u32, mask) };
    handle.after_wake();
    Ok(woken)
}

/// Gives the place of a futex that was woken.
fn wait_for_any(handle: &mut Handle, list: &[Expectation], mut deadline: Deadline) -> Reply {
    let changed = || list.iter().position(|(futex, value)| futex.word().load(SeqCst) != *value);
    let errno = if changed().is_some() {
        EAGAIN
    } else if handle.threads().has_expired(&mut deadline) {
        libc::ETIMEDOUT
    } else {
        let is_shared = list.iter().any(|(futex, _)| futex.is_shared());
        let block = Block::new(Wait::Futex, Key::NONE, deadline).rechecked(is_shared);
        let addresses = list.iter().map(|(futex, _)| futex.address);
        let (woken, waker) = wait_on_any(handle, &block, addresses, || changed().is_none());
        return match (woken, waker) {
            (Some(place), _) => Ok(place),
            (_, Some(Waker::Deadline)) => Err(Failed(libc::ETIMEDOUT)),
            (_, Some(Waker::Signal)) if !handle.is_evicting() => interrupted(handle, true),
            _ => Ok(changed().unwrap_or(0)),
        };
    };
    handle.turn(Turn::Poll);
    Err(Failed(errno))
}

/// Makes the real call for a thread outside any bubble, and lets the bubbles know.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe fn outside2(number: i64, &[a, b, ..]: &Args, real: impl Fn() -> isize) -> isize {
    fn wait_outside(addresses: &[usize], real: &dyn Fn() -> isize) -> isize {
        match addresses {
            [] => real(),
            [first, rest @ ..] => waiters::wait_for_work(*first, || wait_outside(rest, real)),
        }
    }
    // A bubble passes on only the calls that it takes to be invalid.
    if tls::bubble() != 0 {
        return real();
    }
    let listed = |count| {
        // SAFETY: the caller's promise.
        let list = kernel::is_readable(a).then(|| unsafe { decode_list(a, count) }.ok()).flatten();
        list.unwrap_or_default().iter().map(|(futex, _)| futex.address).collect::<List<_>>()
    };
    let woken = match number {
        SYS_futex_wait => return wait_outside(&[a], &real),
        SYS_futex_waitv => return wait_outside(&listed(b as u32), &real),
        SYS_futex_requeue => listed(2).first().copied(),
        _ => Some(a & !3),
    };
    let result = real();
    woken.into_iter().for_each(|address| waiters::wake_bubbles(address, None));
    result
}
