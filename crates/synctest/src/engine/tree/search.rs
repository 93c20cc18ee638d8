//! What a search asks of a tree's other processes, and what they have to tell it.

use super::page::Shared;
use crate::event::ThreadNumber;
use crate::heap::{self, List};
use crate::model::tree::MOST_PROCESSES;
use crate::model::{Journal, MOST_SWITCHES, Model, Steering, Switch};
use crate::sys::patching::points;
use std::ffi::CStr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// Bytes that end in NUL.
#[repr(transparent)]
struct Text([Shared<u8>; 512]);

impl Text {
    /// What does not fit is left out.
    fn set(&self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(self.0.len() - 1)];
        self.0.iter().zip(bytes.iter().chain([&0])).for_each(|(cell, &byte)| cell.set(byte));
    }

    fn is_empty(&self) -> bool {
        self.0[0].read() == 0
    }

    fn copy(&self) -> &'static CStr {
        let bytes: List<u8> = self.0.iter().map(Shared::read).collect();
        CStr::from_bytes_until_nul(heap::leak(bytes)).unwrap_or_default()
    }
}

/// All zeros is a tree that no search steers. Only the holder of the baton writes to it.
#[repr(C)]
pub struct Search {
    /// The first process's [`Steering`].
    bubble: AtomicU64,
    has_switches: AtomicBool,
    describes: AtomicBool,
    count: AtomicU32,
    /// Whether another process has had a choice to make.
    has_chosen: AtomicBool,
    /// Why another process could not be patched in full.
    shortfall: Text,
    journal: Text,
    switches: [(AtomicU64, AtomicU32); MOST_SWITCHES],
    /// How many programs each process has run, by its number. Each counts its visits afresh.
    programs: [AtomicU32; MOST_PROCESSES as usize],
}

impl Search {
    /// Called by the first process before it lets another run.
    pub fn steer(&self, steering: &Steering) {
        if self.bubble.swap(steering.bubble, SeqCst) == steering.bubble {
            return;
        }
        let switches = steering.switches.unwrap_or_default();
        for ((at, to), switch) in self.switches.iter().zip(switches) {
            at.store(switch.at, SeqCst);
            to.store(switch.to, SeqCst);
        }
        self.count.store(switches.len() as u32, SeqCst);
        self.has_switches.store(steering.switches.is_some(), SeqCst);
        self.journal.set(steering.journal.map_or(&[], |journal| journal.path.to_bytes()));
        self.describes.store(steering.journal.is_some_and(|journal| journal.describes), SeqCst);
    }

    /// The steering of a program that is starting in the process with this number.
    pub fn steering_for(&self, number: ThreadNumber) -> Steering {
        let has_switches = self.has_switches.load(SeqCst);
        if !has_switches && self.journal.is_empty() {
            return Steering::NONE;
        }
        let copy =
            |(at, to): &(AtomicU64, AtomicU32)| Switch { at: at.load(SeqCst), to: to.load(SeqCst) };
        let switches: List<Switch> =
            self.switches.iter().take(self.count.load(SeqCst) as usize).map(copy).collect();
        let journal = Journal { path: self.journal.copy(), describes: self.describes.load(SeqCst) };
        let program = self.programs[(number % MOST_PROCESSES) as usize].fetch_add(1, SeqCst);
        Steering {
            switches: has_switches.then_some(heap::leak(switches)),
            journal: (!self.journal.is_empty()).then_some(journal),
            bubble: self.bubble.load(SeqCst) ^ u64::from(program) << 48,
            ..Steering::NONE
        }
    }

    /// Called by another process before it gives up the baton.
    pub fn tell(&self, model: &Model) {
        if model.has_chosen || model.has_chosen_root {
            self.has_chosen.store(true, SeqCst);
            if let Some(shortfall) = points::shortfall().filter(|_| self.shortfall.is_empty()) {
                self.shortfall.set(shortfall);
            }
        }
    }

    /// Called by the first process when it gets the baton back.
    pub fn hear(&self, model: &mut Model) {
        if self.has_chosen.load(SeqCst) {
            model.has_chosen = true;
            if !self.shortfall.is_empty() {
                points::note_shortfall(|| self.shortfall.copy().to_bytes());
            }
        }
    }
}
