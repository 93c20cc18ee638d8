//! x86-64.
//!
//! A thread that is not running has this on top of its stack, pushed by [`switch_stacks`]:
//!
//! ```text
//! | return address | rbp | rbx | r12 | r13 | r14 | r15 | x87 control, mxcsr | <- stack_pointer
//! ```
//!
//! The thread pointer is the `fs` base. `wrfsbase` sets it where the kernel allows, and
//! `arch_prctl` elsewhere.

#[path = "x86_64/contexts.rs"]
mod contexts;
#[path = "x86_64/lengths.rs"]
mod lengths;
#[path = "x86_64/operands.rs"]
mod operands;
#[path = "x86_64/points.rs"]
mod points;
#[path = "x86_64/stepping.rs"]
mod stepping;
#[path = "x86_64/trampolines.rs"]
mod trampolines;

pub use contexts::*;
pub use points::{Site, divert, find_sites};
pub use stepping::{CAN_STEP, RED_ZONE, set_stepping};

use super::{Args, Context, Interrupted, SystemCall};
use crate::sys::rewinding;
use std::arch::{asm, naked_asm};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub const SYSCALL_LENGTH: usize = 2;
pub const JUMP_LENGTH: usize = 16;
/// What it takes to catch an inline system call.
pub const INLINE_CALLS_NEED: &str = "syscall user dispatch (Linux 5.11 on x86-64)";

const ARGUMENTS: [libc::c_int; 6] =
    [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX, libc::REG_R10, libc::REG_R8, libc::REG_R9];
const HWCAP2_FSGSBASE: u64 = 1 << 1;
const ARCH_SET_FS: usize = 0x1002;

static HAS_WRFSBASE: AtomicBool = AtomicBool::new(false);

pub fn probe_cpu() {
    // SAFETY: `getauxval` has no preconditions.
    HAS_WRFSBASE.store(unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0, Relaxed);
}

/// Returns the kernel's result, which is `-errno` on failure, and leaves `errno` alone.
///
/// # Safety
/// The call is sound with these arguments.
#[inline(always)]
pub unsafe fn syscall(number: i64, args: &Args) -> isize {
    let result;
    // SAFETY: the caller's promise, with the registers of syscall(2). The selector is one byte, and
    // another thread gets the same result from either value.
    unsafe {
        if *(&raw const rewinding::SELECTOR as *const u8) != 0
            && let Some(result) = rewinding::call_past_watch(number, args)
        {
            return result;
        }
        asm!("syscall", inlateout("rax") number => result, in("rdi") args[0], in("rsi") args[1],
            in("rdx") args[2], in("r10") args[3], in("r8") args[4], in("r9") args[5],
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer in the first word that it points to.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, preserves_flags)) };
    pointer
}

#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults, and changes nothing.
    unsafe { asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags)) };
}

/// Where synctest's own thread-local block lies, from the thread pointer.
#[inline(always)]
pub fn slots_offset() -> isize {
    let offset;
    // SAFETY: reads a constant that the linker or loader wrote.
    unsafe {
        asm!(concat!("mov {}, [rip + ", crate::sys::tls::slots_symbol!(), "@GOTTPOFF]"),
            out(reg) offset, options(nostack, preserves_flags, pure, nomem));
    }
    offset
}

/// # Safety
/// `pointer` belongs to a live thread that is not running.
#[inline(always)]
pub unsafe fn set_thread_pointer(pointer: usize) {
    // SAFETY: the caller's promise. The flag is read in assembly to keep a debug build fast.
    unsafe {
        asm!("cmp byte ptr [rip + {has}], 0", "je 2f", "wrfsbase rsi", "jmp 3f",
            "2: mov eax, {call}", "mov edi, {set}", "syscall", "3:",
            has = sym HAS_WRFSBASE, call = const libc::SYS_arch_prctl, set = const ARCH_SET_FS,
            in("rsi") pointer, out("rax") _, out("rdi") _, out("rcx") _, out("r11") _,
            options(nostack));
    }
}

/// Saves the running thread's stack pointer in `from` and goes on at `to`.
///
/// # Safety
/// `to` was saved here or made by [`prepare`], and is used once.
#[unsafe(naked)]
pub unsafe extern "C" fn switch_stacks(from: *mut usize, to: usize) {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15; push rax",
        "stmxcsr [rsp]; fnstcw [rsp + 4]",
        "mov eax, [rsp]; movzx ecx, word ptr [rsp + 4]",
        "mov [rdi], rsp; mov rsp, rsi",
        "cmp eax, [rsp]; jne 3f; cmp cx, [rsp + 4]; jne 3f",
        "2: pop rax; pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp; ret",
        "3: ldmxcsr [rsp]; fldcw [rsp + 4]; jmp 2b",
    )
}

/// The outermost frame of a thread. Unwinders stop here.
#[unsafe(naked)]
unsafe extern "C" fn outermost() {
    naked_asm!(".cfi_startproc", ".cfi_undefined rip", "nop", "call r12", "ud2", ".cfi_endproc")
}

/// A context that calls `entry` on the stack below `top`, with the caller's rounding mode.
///
/// # Safety
/// The memory below `top` is a stack that nothing else uses.
pub unsafe fn prepare(top: usize, entry: extern "C" fn() -> !, thread_pointer: usize) -> Context {
    let frame = ((top & !15) - 64) as *mut [usize; 8];
    // Past the `nop`, because unwinders look up the byte before a return address.
    let start = outermost as *const () as usize + 1;
    // SAFETY: the frame lies on that stack, and both stores stay inside its first word.
    unsafe {
        frame.write([0, 0, 0, 0, entry as usize, 0, 0, start]);
        asm!("stmxcsr [{0}]", "fnstcw [{0} + 4]", in(reg) frame, options(nostack));
    }
    Context { stack_pointer: frame as usize, thread_pointer }
}

/// The `nop` keeps this read from being taken for the program's by [`reads_counter`].
pub fn read_counter() -> u64 {
    let (low, high): (u64, u64);
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { asm!("rdtsc", "nop", out("rax") low, out("rdx") high, options(nostack)) };
    high << 32 | low
}

/// Ticks a second, if the CPU states it.
pub fn counter_frequency() -> Option<u64> {
    None
}

/// The rate for a bubble that has its process to itself. Programs must measure it, so any will do.
pub fn choose_frequency(wanted: u64) -> u64 {
    wanted
}

/// Whether `code` has an `rdtsc` as compilers emit it, followed by `shl rdx, 32` or a copy.
pub fn reads_counter(code: &[u8]) -> bool {
    let patterns = [&[0x0F, 0x31, 0x48, 0xC1, 0xE2, 0x20_u8][..], &[0x0F, 0x31, 0x48, 0x89]];
    // SAFETY: both buffers are as long as stated. libc's search is fast in a debug build too.
    patterns.iter().any(|pattern| unsafe {
        !libc::memmem(code.as_ptr().cast(), code.len(), pattern.as_ptr().cast(), pattern.len())
            .is_null()
    })
}

/// Machine code that jumps to `target` from anywhere.
pub fn far_jump(target: usize) -> [u8; JUMP_LENGTH] {
    let mut code = [0xFF, 0x25, 2, 0, 0, 0, 0xCC, 0xCC, 0, 0, 0, 0, 0, 0, 0, 0];
    code[8..].copy_from_slice(&target.to_ne_bytes());
    code
}

impl Interrupted<'_> {
    fn register(&mut self, name: libc::c_int) -> &mut i64 {
        &mut self.0.uc_mcontext.gregs[name as usize]
    }

    pub fn pc(&self) -> usize {
        self.0.uc_mcontext.gregs[libc::REG_RIP as usize] as usize
    }

    pub fn set_pc(&mut self, pc: usize) {
        *self.register(libc::REG_RIP) = pc as i64;
    }

    pub fn stack_pointer(&self) -> usize {
        self.0.uc_mcontext.gregs[libc::REG_RSP as usize] as usize
    }

    pub fn args(&mut self) -> Args {
        ARGUMENTS.map(|register| *self.register(register) as usize)
    }

    /// Whether the call that the thread is in, or is just back from, has these arguments.
    pub fn has_args(&mut self, args: &Args) -> bool {
        self.args() == *args
    }

    pub fn result(&mut self) -> &mut i64 {
        self.register(libc::REG_RAX)
    }

    /// Makes the thread issue this system call.
    pub fn repeat_call(&mut self, call: &SystemCall) {
        self.set_pc(call.pc - SYSCALL_LENGTH);
        *self.result() = call.number;
        for (register, word) in ARGUMENTS.into_iter().zip(call.args) {
            *self.register(register) = word as i64;
        }
    }

    /// Whether the next instruction starts with these bytes.
    fn is_at(&self, code: &[u8]) -> bool {
        // SAFETY: a byte is read only if those before it began an instruction that includes it.
        code.iter().zip(self.pc()..).all(|(&byte, at)| unsafe { *(at as *const u8) } == byte)
    }

    /// Whether the thread is just back from a system call, which leaves its return address in `rcx`.
    pub fn is_past_syscall(&self) -> bool {
        self.0.uc_mcontext.gregs[libc::REG_RCX as usize] as usize == self.pc()
    }

    /// The call that a signal has interrupted, if the kernel has set the thread to make it again.
    pub fn restarting_call(&mut self) -> Option<SystemCall> {
        let pc = self.pc() + SYSCALL_LENGTH;
        let is_restart = *self.register(libc::REG_RCX) as usize == pc && self.is_at(&[0x0F, 0x05]);
        is_restart.then(|| SystemCall { number: *self.result(), args: self.args(), pc })
    }

    /// The call that the thread is just back from. Its result has taken the place of its number, so
    /// that is known only if the instruction before was `mov eax, number`, or `xor eax, eax` for `read`.
    pub fn finished_call(&mut self) -> Option<SystemCall> {
        let pc = self.pc();
        if !self.is_past_syscall() || !crate::sys::kernel::is_readable(pc - 8) {
            return None;
        }
        // SAFETY: the kernel has just read these bytes.
        let number = match unsafe { *((pc - 7) as *const [u8; 5]) } {
            [0xB8, low, high @ (0 | 1), 0, 0] => i64::from(u16::from_le_bytes([low, high])),
            [.., 0x31, 0xC0] => libc::SYS_read,
            _ => return None,
        };
        Some(SystemCall { number, args: self.args(), pc })
    }

    /// Whether this fault is a trapped `rdtsc` or `rdtscp`.
    pub fn is_counter_read(&self, info: &libc::siginfo_t) -> bool {
        info.si_code == libc::SI_KERNEL
            && (self.is_at(&[0x0F, 0x31]) || self.is_at(&[0x0F, 0x01, 0xF9]))
    }

    /// If the read is a whole function, as an unoptimised `_rdtsc` is, code to put in its place that
    /// goes to `function` instead: `mov rax, function; jmp rax`.
    pub fn counter_shortcut(&self, function: extern "C" fn() -> u64) -> Option<[u8; 12]> {
        const READ_AND_RETURN: [u8; 12] =
            [0x0F, 0x31, 0x48, 0xC1, 0xE2, 0x20, 0x48, 0x09, 0xD0, 0xC3, 0xCC, 0xCC];
        let mut code = [0x48, 0xB8, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xE0];
        code[2..10].copy_from_slice(&(function as usize).to_ne_bytes());
        (self.pc() % 16 == 0 && self.is_at(&READ_AND_RETURN)).then_some(code)
    }

    pub fn finish_counter_read(&mut self, ticks: u64) {
        *self.register(libc::REG_RAX) = (ticks & 0xFFFF_FFFF) as i64;
        *self.register(libc::REG_RDX) = (ticks >> 32) as i64;
        if self.is_at(&[0x0F, 0x31]) {
            self.set_pc(self.pc() + 2);
        } else {
            *self.register(libc::REG_RCX) = 0;
            self.set_pc(self.pc() + 3);
        }
    }
}
