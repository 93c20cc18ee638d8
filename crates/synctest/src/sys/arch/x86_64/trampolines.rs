//! The code between a [stub](super::points) and the engine.
//!
//! While there is no point, each of these only reads a few words, with instructions that a probe
//! knows. So a thread outside any bubble pays little, and a spin can still be proved.

use crate::model::Point;
use crate::sys::patching::points::{HOOK, Hook};
use crate::sys::tls::{Slots, slots_symbol};
use std::arch::naked_asm;
use std::mem::offset_of;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// The x87, SSE, AVX and AVX-512 registers, and the most room that `xsave` takes for them.
const COMPONENTS: u32 = 0xE7;
const SAVED_SIZE: usize = 2688;

/// All of those but SSE's, which few programs have in use at an atomic.
const RARE: u32 = COMPONENTS & !2;

/// Whether `xgetbv` can tell which components are in use: Intel's manual, volume 1, section 13.6.
static TELLS_USE: AtomicBool = AtomicBool::new(false);

/// Prepares [`at_instruction`], and returns whether the CPU has what that needs.
pub fn probe_cpu() -> bool {
    static PROBED: Once = Once::new();
    let has_xsave = std::is_x86_feature_detected!("xsave");
    PROBED.call_once(|| {
        // SAFETY: a CPU with `xsave` has this leaf.
        #[allow(unused_unsafe, reason = "newer compilers call it safe")]
        let tells = has_xsave && unsafe { std::arch::x86_64::__cpuid_count(0xD, 1) }.eax & 4 != 0;
        TELLS_USE.store(tells, SeqCst);
    });
    has_xsave
}

/// Goes to the label `9` unless there is a point. It changes `rax`, `rcx` and the flags.
macro_rules! check {
    () => {
        concat!(
            "mov rax, [rip + ",
            slots_symbol!(),
            "@GOTTPOFF]
            cmp dword ptr fs:[rax + {in_allocator}], 0; jne 9f
            mov rax, fs:[rax + {bubble}]; test rax, rax; jz 9f
            add rax, [rip + {hook} + {engine}]; mov rax, [rax]; add rax, [rip + {hook} + {queue}]
            mov ecx, [rax]; cmp ecx, [rax + 4]; jb 9f"
        )
    };
}

/// Calls the atomic function in `r10` between two points of the site in `r11`. The function takes at
/// most six words, of which the first is the address, and returns at most two.
#[unsafe(naked)]
pub unsafe extern "C" fn around_call() {
    naked_asm!(
        ".cfi_startproc",
        "push rcx; .cfi_def_cfa_offset 16",
        check!(),
        ".cfi_remember_state",
        "push rdi; push rsi; push rdx; push r8; push r9; push r10; push r11; push rax",
        ".cfi_def_cfa_offset 80",
        "mov rsi, rdi; mov edi, r11d; call [rip + {hook} + {serve}]",
        "mov rcx, [rsp + 64]; mov rdi, [rsp + 56]; mov rsi, [rsp + 48]; mov rdx, [rsp + 40]",
        "mov r8, [rsp + 32]; mov r9, [rsp + 24]; call [rsp + 16]",
        "mov [rsp], rax; mov [rsp + 16], rdx",
        "mov edi, [rsp + 8]; or edi, {after}; mov rsi, [rsp + 56]; call [rip + {hook} + {serve}]",
        "mov rax, [rsp]; mov rdx, [rsp + 16]; add rsp, 72; .cfi_def_cfa_offset 8",
        "ret",
        ".cfi_restore_state",
        "9: pop rcx; .cfi_def_cfa_offset 8",
        "jmp r10",
        ".cfi_endproc",
        hook = sym HOOK,
        serve = const offset_of!(Hook, serve),
        engine = const offset_of!(Hook, engine_offset),
        queue = const offset_of!(Hook, queue_offset),
        bubble = const offset_of!(Slots, bubble),
        in_allocator = const offset_of!(Slots, in_allocator),
        after = const Point::AFTER,
    )
}

/// Calls the allocator's function in `r10` with no points.
#[unsafe(naked)]
pub unsafe extern "C" fn around_allocator() {
    naked_asm!(
        ".cfi_startproc",
        concat!("mov rax, [rip + ", slots_symbol!(), "@GOTTPOFF]"),
        "push rax; .cfi_def_cfa_offset 16",
        "inc dword ptr fs:[rax + {in_allocator}]; call r10",
        "pop rcx; .cfi_def_cfa_offset 8",
        "dec dword ptr fs:[rcx + {in_allocator}]; ret",
        ".cfi_endproc",
        in_allocator = const offset_of!(Slots, in_allocator),
    )
}

/// One point of the site in `edi`, in the middle of a function, so that every register is kept.
///
/// ```text
/// | return address | the site's address | the operand's | rdi | the red zone | <- the function's rsp
/// ```
///
/// To save only SSE's registers is several times quicker than `xsave`. The others are then at their
/// first values, which `xrstor` gives them again if another thread has used them.
///
/// Its unwind table skips the stub, which has none, and leads straight to the site.
#[unsafe(naked)]
pub unsafe extern "C" fn at_instruction() {
    naked_asm!(
        ".cfi_startproc; .cfi_signal_frame; .cfi_def_cfa_offset 160; .cfi_offset rip, -152",
        "push rax; .cfi_def_cfa_offset 168",
        "lahf; seto al; push rax; .cfi_def_cfa_offset 176",
        "push rcx; .cfi_def_cfa_offset 184",
        check!(),
        ".cfi_remember_state",
        "push rbp; .cfi_def_cfa_offset 192; .cfi_offset rbp, -192",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "push rdx; push rsi; push r8; push r9; push r10; push r11",
        "sub rsp, {size}; and rsp, -64; xor edx, edx",
        ".irp n, 0,1,2,3,4,5,6,7",
        "mov [rsp + 512 + 8 * \\n], rdx",
        ".endr",
        "mov rsi, [rbp + 48]; cmp byte ptr [rip + {tells_use}], 0; je 7f",
        "mov ecx, 1; xgetbv; test al, {rare}; jnz 7f",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "movaps [rsp + 160 + 16 * \\n], xmm\\n",
        ".endr",
        "stmxcsr [rsp + 24]; call [rip + {hook} + {serve}]",
        "mov ecx, 1; xgetbv; test al, {rare}; jz 6f",
        "mov eax, {rare}; xor edx, edx; xrstor64 [rsp]",
        "6:",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "movaps xmm\\n, [rsp + 160 + 16 * \\n]",
        ".endr",
        "jmp 8f",
        "7: mov eax, {components}; xor edx, edx; xsave64 [rsp]; emms",
        "call [rip + {hook} + {serve}]",
        "mov eax, {components}; xor edx, edx; xrstor64 [rsp]",
        "8: lea rsp, [rbp - 48]; pop r11; pop r10; pop r9; pop r8; pop rsi; pop rdx; pop rbp",
        ".cfi_restore_state",
        "9: pop rcx; .cfi_def_cfa_offset 176",
        "pop rax; .cfi_def_cfa_offset 168",
        "add al, 127; sahf; pop rax; .cfi_def_cfa_offset 160",
        "mov rdi, [rsp + 24]; ret 152",
        ".cfi_endproc",
        hook = sym HOOK,
        serve = const offset_of!(Hook, serve),
        engine = const offset_of!(Hook, engine_offset),
        queue = const offset_of!(Hook, queue_offset),
        bubble = const offset_of!(Slots, bubble),
        in_allocator = const offset_of!(Slots, in_allocator),
        size = const SAVED_SIZE,
        components = const COMPONENTS,
        rare = const RARE,
        tells_use = sym TELLS_USE,
    )
}
