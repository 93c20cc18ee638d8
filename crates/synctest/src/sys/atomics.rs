//! Atomic loads and stores for the paths that every call takes.
//!
//! In a debug build, each of std's is two calls and a `match` on the ordering. On x86-64 an aligned
//! `mov` is such an access: a sequentially consistent load, or a releasing store.

pub use chosen::{load, load_flag, store};

#[cfg(all(debug_assertions, target_arch = "x86_64"))]
mod chosen {
    use std::arch::asm;
    use std::sync::atomic::{AtomicBool, AtomicU64};

    #[inline(always)]
    pub fn load(word: &AtomicU64) -> u64 {
        let value;
        // SAFETY: this is the instruction that std's load comes to.
        unsafe { asm!("mov {}, [{}]", out(reg) value, in(reg) word, options(nostack)) };
        value
    }

    #[inline(always)]
    pub fn load_flag(flag: &AtomicBool) -> bool {
        let value: u8;
        // SAFETY: this is the instruction that std's load comes to.
        unsafe { asm!("mov {}, [{}]", out(reg_byte) value, in(reg) flag, options(nostack)) };
        value != 0
    }

    #[inline(always)]
    pub fn store(word: &AtomicU64, value: u64) {
        // SAFETY: this is the instruction that std's store comes to.
        unsafe { asm!("mov [{}], {}", in(reg) word, in(reg) value, options(nostack)) };
    }
}

#[cfg(not(all(debug_assertions, target_arch = "x86_64")))]
mod chosen {
    use std::sync::atomic::Ordering::{Release, SeqCst};
    use std::sync::atomic::{AtomicBool, AtomicU64};

    #[inline(always)]
    pub fn load(word: &AtomicU64) -> u64 {
        word.load(SeqCst)
    }

    #[inline(always)]
    pub fn load_flag(flag: &AtomicBool) -> bool {
        flag.load(SeqCst)
    }

    #[inline(always)]
    pub fn store(word: &AtomicU64, value: u64) {
        word.store(value, Release);
    }
}
