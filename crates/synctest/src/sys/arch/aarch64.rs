//! aarch64.
//!
//! A thread that is not running has this on top of its stack, stored by [`switch_stacks`]:
//!
//! ```text
//! | padding, fpcr | d15 .. d8 | x30, x29 | x28 .. x19 | <- stack_pointer
//! ```
//!
//! The thread pointer is `tpidr_el0`.

#[path = "aarch64/contexts.rs"]
mod contexts;
#[path = "aarch64/points.rs"]
mod points;
#[path = "aarch64/sites.rs"]
mod sites;
#[path = "aarch64/stub.rs"]
mod stub;
#[path = "aarch64/trampolines.rs"]
mod trampolines;

pub use contexts::*;
pub use points::{Site, divert, find_sites};
pub use sites::{bypasses, is_frequency_read, reads_counter};
pub use stub::{BRANCH_REACH, Serve, Stub, branch};

use super::{Args, Context, Interrupted, SystemCall};
use sites::{OWN, REGISTER, SVC};
use std::arch::{asm, naked_asm};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Only a debugger can step on this CPU, so no spin is proved, and the functions for that do nothing.
pub const CAN_STEP: bool = false;
/// The bytes below the stack pointer that a function may use.
pub const RED_ZONE: usize = 0;
pub const SYSCALL_LENGTH: usize = 4;
pub const JUMP_LENGTH: usize = 20;
/// What it takes to catch an inline system call.
pub const INLINE_CALLS_NEED: &str = "write access to /proc/self/mem, and code with unwind tables that was loaded before the first bubble";

/// The CPU's own, read early because the kernel traps it along with the counter.
static FREQUENCY: AtomicU64 = AtomicU64::new(0);
/// Whether the program has code that reads the frequency, which may have run before any bubble.
static FREQUENCY_IS_KNOWN: AtomicBool = AtomicBool::new(false);
/// The one that was last chosen for a bubble, which is what a trapped read gets.
static SHOWN_FREQUENCY: AtomicU64 = AtomicU64::new(0);

pub fn probe_cpu() {
    let frequency;
    // SAFETY: Linux lets user code read the register, and the counter is not trapped yet.
    unsafe {
        asm!("mrs {}, cntfrq_el0", ".inst {}", out(reg) frequency, const OWN, options(nostack, nomem))
    };
    FREQUENCY.store(frequency, Relaxed);
    SHOWN_FREQUENCY.store(frequency, Relaxed);
}

pub fn note_frequency_read() {
    FREQUENCY_IS_KNOWN.store(true, Relaxed);
}

/// Returns the kernel's result, which is `-errno` on failure, and leaves `errno` alone.
///
/// # Safety
/// The call is sound with these arguments.
#[inline(always)]
pub unsafe fn syscall(number: i64, args: &Args) -> isize {
    let result;
    // SAFETY: the caller's promise, with the registers of syscall(2).
    unsafe {
        asm!("svc 0", ".inst {}", const OWN, in("x8") number, inlateout("x0") args[0] => result,
            in("x1") args[1], in("x2") args[2], in("x3") args[3], in("x4") args[4],
            in("x5") args[5], options(nostack));
    }
    result
}

#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: reads a register that user code may read.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags)) };
    pointer
}

#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults, and changes nothing.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags)) };
}

/// Where synctest's own thread-local block lies, from the thread pointer.
#[inline(always)]
pub fn slots_offset() -> isize {
    let offset;
    // SAFETY: reads a constant that the linker or loader wrote.
    unsafe {
        asm!(concat!("adrp {0}, :gottprel:", crate::sys::tls::slots_symbol!()),
            concat!("ldr {0}, [{0}, :gottprel_lo12:", crate::sys::tls::slots_symbol!(), "]"),
            out(reg) offset, options(nostack, preserves_flags, pure, nomem));
    }
    offset
}

/// # Safety
/// `pointer` belongs to a live thread that is not running.
#[inline(always)]
pub unsafe fn set_thread_pointer(pointer: usize) {
    // SAFETY: the caller's promise.
    unsafe { asm!("msr tpidr_el0, {}", in(reg) pointer, options(nostack, preserves_flags)) };
}

/// Saves the running thread's stack pointer in `from` and goes on at `to`.
///
/// # Safety
/// `to` was saved here or made by [`prepare`], and is used once.
#[unsafe(naked)]
pub unsafe extern "C" fn switch_stacks(from: *mut usize, to: usize) {
    naked_asm!(
        "stp x19, x20, [sp, -176]!",
        "stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]; stp x25, x26, [sp, 48]",
        "stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]",
        "stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]",
        "stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]",
        "mrs x9, fpcr; str x9, [sp, 160]",
        "mov x10, sp; str x10, [x0]; mov sp, x1",
        "ldr x10, [sp, 160]; cmp x9, x10; b.eq 2f; msr fpcr, x10",
        "2: ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]; ldp x25, x26, [sp, 48]",
        "ldp x27, x28, [sp, 64]; ldp x29, x30, [sp, 80]",
        "ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]",
        "ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]",
        "ldp x19, x20, [sp], 176",
        "ret",
    )
}

/// The outermost frame of a thread. Unwinders stop here.
#[unsafe(naked)]
unsafe extern "C" fn outermost() {
    naked_asm!(".cfi_startproc", ".cfi_undefined x30", "blr x19", "brk 1", ".cfi_endproc")
}

/// A context that calls `entry` on the stack below `top`, with the caller's rounding mode.
///
/// # Safety
/// The memory below `top` is a stack that nothing else uses.
pub unsafe fn prepare(top: usize, entry: extern "C" fn() -> !, thread_pointer: usize) -> Context {
    let mut saved = [0; 22];
    (saved[0], saved[11]) = (entry as usize, outermost as *const () as usize);
    let frame = ((top & !15) - size_of_val(&saved)) as *mut [usize; 22];
    // SAFETY: user code may read the register, and the frame lies on that stack.
    unsafe {
        asm!("mrs {}, fpcr", out(reg) saved[20], options(nostack, nomem));
        frame.write(saved);
    }
    Context { stack_pointer: frame as usize, thread_pointer }
}

pub fn read_counter() -> u64 {
    let ticks;
    // SAFETY: Linux lets user code read the register.
    unsafe {
        asm!("isb", "mrs {}, cntvct_el0", ".inst {}", out(reg) ticks, const OWN, options(nostack));
    }
    ticks
}

/// Ticks a second, if the CPU states it.
pub fn counter_frequency() -> Option<u64> {
    Some(FREQUENCY.load(Relaxed))
}

/// The rate for a bubble that has its process to itself: `wanted`, unless the program may know better.
pub fn choose_frequency(wanted: u64) -> u64 {
    if !FREQUENCY_IS_KNOWN.load(Relaxed) {
        SHOWN_FREQUENCY.store(wanted, Relaxed);
    }
    SHOWN_FREQUENCY.load(Relaxed)
}

/// Machine code that jumps to `target` from anywhere: `bti c; ldr x16, . + 8; br x16`.
pub fn far_jump(target: usize) -> [u8; JUMP_LENGTH] {
    let words = [0xD503_245F, 0x5800_0050, 0xD61F_0200, target as u32, (target >> 32) as u32];
    std::array::from_fn(|index| words[index / 4].to_le_bytes()[index % 4])
}

impl Interrupted<'_> {
    pub fn pc(&self) -> usize {
        self.0.uc_mcontext.pc as usize
    }

    pub fn set_pc(&mut self, pc: usize) {
        self.0.uc_mcontext.pc = pc as u64;
    }

    pub fn stack_pointer(&self) -> usize {
        self.0.uc_mcontext.sp as usize
    }

    /// The number of the system call that the thread is about to make.
    pub fn call_number(&self) -> i32 {
        self.0.uc_mcontext.regs[8] as i32
    }

    pub fn args(&mut self) -> Args {
        std::array::from_fn(|index| self.0.uc_mcontext.regs[index] as usize)
    }

    /// Whether the call that the thread is in, or is just back from, has these arguments. Its result
    /// takes the place of the first.
    pub fn has_args(&mut self, args: &Args) -> bool {
        let own = self.args();
        own[1..] == args[1..] && (own[0] == args[0] || own[0] as isize == -libc::EINTR as isize)
    }

    pub fn result(&mut self) -> &mut i64 {
        // SAFETY: both are plain 64-bit integers.
        unsafe { &mut *(&raw mut self.0.uc_mcontext.regs[0]).cast() }
    }

    /// Makes the thread issue this system call, whose number it still has.
    pub fn repeat_call(&mut self, call: &SystemCall) {
        self.set_pc(call.pc - SYSCALL_LENGTH);
        self.0.uc_mcontext.regs[..6].copy_from_slice(&call.args.map(|word| word as u64));
    }

    fn instruction(&self) -> u32 {
        // SAFETY: callers know that the thread was fetching this instruction.
        unsafe { *(self.pc() as *const u32) }
    }

    /// Whether the thread is just back from a system call.
    pub fn is_past_syscall(&self) -> bool {
        let before = self.pc() - SYSCALL_LENGTH;
        // SAFETY: the kernel has just read the word.
        crate::sys::kernel::is_readable(before) && unsafe { *(before as *const u32) } == SVC
    }

    /// The call that a signal has interrupted, if the kernel has set the thread to make it again.
    pub fn restarting_call(&mut self) -> Option<SystemCall> {
        let (number, pc) = (self.call_number().into(), self.pc() + SYSCALL_LENGTH);
        self.is_at_syscall().then(|| SystemCall { number, args: self.args(), pc })
    }

    /// The call that the thread is just back from is never known, because its result has taken the
    /// place of its first argument.
    pub fn finished_call(&mut self) -> Option<SystemCall> {
        None
    }

    pub fn is_stepping(&self) -> bool {
        false
    }

    pub fn is_at_syscall(&self) -> bool {
        self.instruction() == SVC
    }

    /// Whether this fault is a trapped read of the virtual counter or of its frequency.
    pub fn is_counter_read(&self, info: &libc::siginfo_t) -> bool {
        info.si_code == libc::SI_KERNEL
            && (sites::is_counter_read(self.instruction()) || is_frequency_read(self.instruction()))
    }

    /// Reads that can be changed have their detours already.
    pub fn counter_shortcut(&self, _function: extern "C" fn() -> u64) -> Option<[u8; 12]> {
        None
    }

    pub fn finish_counter_read(&mut self, ticks: u64) {
        let value = if is_frequency_read(self.instruction()) {
            SHOWN_FREQUENCY.load(Relaxed)
        } else {
            ticks
        };
        let register = (self.instruction() & REGISTER) as usize;
        if let Some(register) = self.0.uc_mcontext.regs.get_mut(register) {
            *register = value;
        }
        self.set_pc(self.pc() + 4);
    }

    pub fn set_stepping(&mut self, _on: bool) {}

    pub fn reach(&self) -> Option<super::Reach> {
        None
    }

    pub fn registers(&self) -> impl Iterator<Item = u64> {
        std::iter::empty()
    }
}

pub fn set_stepping(_on: bool) {}
