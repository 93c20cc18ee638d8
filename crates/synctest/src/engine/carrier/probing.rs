//! The probe of a thread that is stepping, which the handler needs while the gate is closed too.

use super::Carrier;
use crate::engine::busy::Probe;
use std::sync::atomic::Ordering::Relaxed;

/// The values of `probing`, beside zero.
const PROBING: u8 = 1;
const PROBING_TURNS: u8 = 2;

impl Carrier {
    /// Keeps a probe until its thread's next step. One that is over is kept too, because the thread
    /// may be inside the heap, where nothing can be freed.
    pub(in crate::engine) fn keep_probe(&self, probe: Probe, is_live: bool) {
        let probing = if probe.skips_turns { PROBING_TURNS } else { PROBING };
        self.probe.set(Some(probe));
        self.probing.store(if is_live { probing } else { 0 }, Relaxed);
    }

    /// Takes the probe, unless it is over.
    pub(in crate::engine) fn take_probe(&self) -> Option<Probe> {
        if self.probing.swap(0, Relaxed) == 0 { None } else { self.probe.take() }
    }

    #[inline(always)]
    pub fn is_probing(&self) -> bool {
        // SAFETY: only this kernel thread and its signal handlers touch the byte.
        unsafe { *(&raw const self.probing as *const u8) != 0 }
    }

    pub fn end_probe(&self) {
        self.probing.store(0, Relaxed);
    }

    /// Whether a probe is stepping through a loop that yields, which must change nothing meanwhile.
    #[inline(always)]
    pub(in crate::engine) fn skips_turns(&self) -> bool {
        // SAFETY: only this kernel thread and its signal handlers touch the byte.
        unsafe { *(&raw const self.probing as *const u8) == PROBING_TURNS }
    }
}
