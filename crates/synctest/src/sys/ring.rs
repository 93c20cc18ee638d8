//! A second view of the program's io_uring queues, for reading: io_uring_setup(2).

use super::kernel::raw;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};

/// `struct io_uring_params`, and the places of its fields.
pub type Parameters = [u32; 30];
const SQ_ENTRIES: usize = 0;
const CQ_ENTRIES: usize = 1;
const FLAGS: usize = 2;
const FEATURES: usize = 5;
const SQ_HEAD: usize = 10;
const SQ_TAIL: usize = 11;
const SQ_ARRAY: usize = 16;
const CQ_HEAD: usize = 20;
const CQ_TAIL: usize = 21;
const CQ_ENTRY_0: usize = 25;

/// From `linux/io_uring.h`.
const SETUP_IOPOLL: u32 = 1;
const SETUP_SQPOLL: u32 = 1 << 1;
const SETUP_SQE128: u32 = 1 << 10;
const SETUP_CQE32: u32 = 1 << 11;
const SETUP_NO_SQARRAY: u32 = 1 << 16;
/// The flags that leave the queues where this file expects them.
const KNOWN_FLAGS: u32 = ((1 << 14) - 1) | SETUP_NO_SQARRAY;
const FEAT_SINGLE_MMAP: u32 = 1;
const OFF_SQES: usize = 0x1000_0000;
const OP_EPOLL_CTL: u32 = 29;

/// A read-only mapping of part of a ring.
struct View {
    start: usize,
    length: usize,
}

impl View {
    fn map(fd: i32, offset: usize, length: usize) -> Option<Self> {
        // SAFETY: the kernel chooses the address, so no memory is replaced.
        let start =
            unsafe { raw!(SYS_mmap, 0, length, libc::PROT_READ, libc::MAP_SHARED, fd, offset) };
        (start > 0).then(|| Self { start: start as usize, length })
    }

    fn word(&self, offset: u32) -> u32 {
        assert!(offset as usize + 4 <= self.length && offset % 4 == 0);
        // SAFETY: the word is aligned and in the mapping. A relaxed load may be of read-only memory.
        let word = unsafe { AtomicU32::from_ptr((self.start + offset as usize) as *mut u32) }
            .load(std::sync::atomic::Ordering::Relaxed);
        std::sync::atomic::fence(Acquire);
        word
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: the mapping is this view's own.
        unsafe { raw!(SYS_munmap, self.start, self.length) };
    }
}

/// The arguments of a request that only does epoll_ctl(2).
#[derive(Clone, Copy)]
pub struct EpollControl {
    pub epoll: i32,
    pub operation: i32,
    pub fd: i32,
}

pub struct Ring {
    parameters: Parameters,
    queues: View,
    requests: View,
}

impl Ring {
    /// Takes what io_uring_setup(2) gave. `None` if the ring is of a form that this cannot read.
    pub fn view(fd: i32, parameters: Parameters) -> Option<Self> {
        let (flags, field) = (parameters[FLAGS], |index: usize| parameters[index] as usize);
        if flags & !KNOWN_FLAGS != 0 || parameters[FEATURES] & FEAT_SINGLE_MMAP == 0 {
            return None;
        }
        let completion_size = if flags & SETUP_CQE32 != 0 { 32 } else { 16 };
        let length = (field(CQ_ENTRY_0) + field(CQ_ENTRIES) * completion_size)
            .max(field(SQ_ARRAY) + field(SQ_ENTRIES) * 4);
        let requests = View::map(fd, OFF_SQES, field(SQ_ENTRIES) * request_size(flags) as usize)?;
        Some(Self { parameters, queues: View::map(fd, 0, length)?, requests })
    }

    fn counter(&self, field: usize) -> u32 {
        self.queues.word(self.parameters[field])
    }

    /// Whether a kernel thread polls for its requests, and there has been one.
    pub fn has_taken_requests_unasked(&self) -> bool {
        self.parameters[FLAGS] & SETUP_SQPOLL != 0 && self.counter(SQ_TAIL) != 0
    }

    /// Whether its requests end only while a call waits for them.
    pub fn polls_devices(&self) -> bool {
        self.parameters[FLAGS] & SETUP_IOPOLL != 0
    }

    /// How many completions there have been, modulo 2^32.
    pub fn completed(&self) -> u32 {
        self.counter(CQ_TAIL)
    }

    /// Whether `count` completions wait to be taken, or as many as there is room for.
    pub fn has_completions(&self, count: u32) -> bool {
        self.completed().wrapping_sub(self.counter(CQ_HEAD))
            >= count.min(self.parameters[CQ_ENTRIES])
    }

    /// The first `most` requests that wait to be submitted. `None` stands for any other kind.
    pub fn queued(&self, most: u32) -> impl Iterator<Item = Option<EpollControl>> {
        let (head, entries) = (self.counter(SQ_HEAD), self.parameters[SQ_ENTRIES]);
        let count = self.counter(SQ_TAIL).wrapping_sub(head).min(most).min(entries);
        (0..count).map(move |index| {
            let (flags, mut slot) = (self.parameters[FLAGS], head.wrapping_add(index) % entries);
            if flags & SETUP_NO_SQARRAY == 0 {
                slot = self.queues.word(self.parameters[SQ_ARRAY] + 4 * slot);
            }
            // The first word has the opcode, and flags that could delay the request.
            let word = |offset| self.requests.word(slot * request_size(flags) + offset) as i32;
            (slot < entries && word(0) as u32 == OP_EPOLL_CTL).then(|| EpollControl {
                epoll: word(4),
                fd: word(8),
                operation: word(24),
            })
        })
    }
}

fn request_size(flags: u32) -> u32 {
    if flags & SETUP_SQE128 != 0 { 128 } else { 64 }
}
