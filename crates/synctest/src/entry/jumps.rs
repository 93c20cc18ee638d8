//! The jumps that save and restore a signal mask: sigsetjmp(3), getcontext(3), makecontext(3).
//!
//! libc would ask the kernel for the mask and give it back there, past every symbol. In a bubble the
//! mask is the thread's own, so these save that one, restore it, and leave the kernel's as it is.

use super::signals::{before_real_mask, change_mask};
use super::{is_in_bubble, replace};
use crate::engine::Carrier;
use crate::sys::arch::{self, call_with_link, jump_to_chosen, save_context_then};
use crate::sys::kernel::zeroed;
use crate::sys::next::{look_up, next};
use crate::sys::signals::{bits_of, set_bits};
use libc::{SIG_BLOCK, SIG_SETMASK, ucontext_t};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The address of libc's own function.
macro_rules! libcs {
    ($name:ident) => {{
        static CACHE: AtomicUsize = AtomicUsize::new(0);
        match CACHE.load(Relaxed) {
            0 => look_up(concat!(stringify!($name), "\0"), &CACHE),
            address => address,
        }
    }};
}

/// The calling thread's mask, if it is in a bubble.
fn own_mask() -> Option<u64> {
    change_mask(SIG_BLOCK, 0).ok().map(|mask| mask as u64)
}

/// glibc's `sigjmp_buf`. One that saves no mask may end after `has_mask`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct JumpBuffer {
    registers: [usize; arch::JUMP_REGISTERS],
    has_mask: i32,
    kernel_mask: u64,
    /// The rest of a `sigset_t`, of which glibc uses no more than the start.
    unused: [u64; 13],
    /// [`SAVED_IN_A_BUBBLE`] if `own_mask` is set.
    mark: u64,
    own_mask: u64,
}

const SAVED_IN_A_BUBBLE: u64 = u64::from_ne_bytes(*b"synctest");

/// # Safety
/// There is room for a whole buffer.
unsafe fn save_mask(buffer: *mut JumpBuffer) {
    let saved = if is_in_bubble() { own_mask() } else { None };
    let saved = saved.map_or((0, 0), |mask| (SAVED_IN_A_BUBBLE, mask));
    // SAFETY: the caller's promise.
    unsafe { ((*buffer).mark, (*buffer).own_mask) = saved };
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __sigsetjmp(buffer: *mut JumpBuffer, saves_mask: i32) -> i32 {
    jump_to_chosen!(before_sigsetjmp)
}

unsafe extern "C" fn before_sigsetjmp(buffer: *mut JumpBuffer, saves_mask: i32) -> usize {
    if saves_mask != 0 {
        // SAFETY: the program has passed a whole buffer.
        unsafe { save_mask(buffer) };
    }
    libcs!(__sigsetjmp)
}

/// The function saves the mask, although the macro of this name does not.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn setjmp(buffer: *mut JumpBuffer) -> i32 {
    jump_to_chosen!(before_setjmp)
}

unsafe extern "C" fn before_setjmp(buffer: *mut JumpBuffer) -> usize {
    // SAFETY: the program has passed a whole buffer.
    unsafe { save_mask(buffer) };
    libcs!(setjmp)
}

/// Restores any mask in the buffer, and has libc's `real` make the jump.
///
/// # Safety
/// As for `longjmp`.
unsafe fn jump(buffer: usize, real: impl FnOnce(usize) -> isize) -> isize {
    // SAFETY: the caller's promise, and a buffer with a mask is whole.
    let mut copy = unsafe {
        if (*(buffer as *const JumpBuffer)).has_mask == 0 {
            return real(buffer);
        }
        *(buffer as *const JumpBuffer)
    };
    if copy.mark == SAVED_IN_A_BUBBLE {
        copy.kernel_mask = copy.own_mask;
    }
    if change_mask(SIG_SETMASK, copy.kernel_mask).is_ok() {
        copy.has_mask = 0;
    }
    real(&raw const copy as usize)
}

replace! {
    fn longjmp(buffer, value) { jump(buffer, |buffer| next!(longjmp(buffer, value) -> isize)) }
    fn _longjmp(buffer, value) { jump(buffer, |buffer| next!(_longjmp(buffer, value) -> isize)) }
    fn siglongjmp(buffer, value) { jump(buffer, |buffer| next!(siglongjmp(buffer, value) -> isize)) }
    fn __longjmp_chk(buffer, value) { jump(buffer, |buffer| next!(__longjmp_chk(buffer, value) -> isize)) }
    fn setcontext(context) { resume(context as *mut ucontext_t) }
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn getcontext(context: *mut ucontext_t) -> i32 {
    jump_to_chosen!(choose_getcontext)
}

extern "C" fn choose_getcontext() -> usize {
    #[unsafe(naked)]
    unsafe extern "C" fn ours() {
        save_context_then!(find_getcontext, finish_saving)
    }
    if is_in_bubble() { ours as *const () as usize } else { find_getcontext() }
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn swapcontext(saved: *mut ucontext_t, next: *const ucontext_t) -> i32 {
    jump_to_chosen!(choose_swapcontext)
}

extern "C" fn choose_swapcontext() -> usize {
    #[unsafe(naked)]
    unsafe extern "C" fn ours() {
        save_context_then!(find_getcontext, finish_swapping)
    }
    before_real_mask();
    if is_in_bubble() { ours as *const () as usize } else { libcs!(swapcontext) }
}

extern "C" fn find_getcontext() -> usize {
    libcs!(getcontext)
}

/// Makes what libc has saved the context of the program's call, with the thread's own mask.
extern "C" fn finish_saving(saved: &mut ucontext_t, _: usize, pc: usize, stack: usize) -> isize {
    arch::set_resume_point(saved, pc, stack);
    if let Some(mask) = own_mask() {
        set_bits(&mut saved.uc_sigmask, mask);
    }
    0
}

unsafe extern "C" fn finish_swapping(
    saved: *mut ucontext_t,
    next: *mut ucontext_t,
    pc: usize,
    stack: usize,
) -> isize {
    // SAFETY: the program has passed both, and answers for them.
    unsafe {
        finish_saving(&mut *saved, 0, pc, stack);
        resume(next)
    }
}

thread_local! {
    /// The context that libc is restoring. It goes on reading that after it has changed stacks, when
    /// a signal could overwrite a copy on the old one.
    static RESUMED: UnsafeCell<MaybeUninit<ucontext_t>> =
        const { UnsafeCell::new(MaybeUninit::uninit()) };
}

/// # Safety
/// As for `setcontext`.
unsafe fn resume(mut context: *mut ucontext_t) -> isize {
    // SAFETY: the caller's promise. Nothing else refers to the thread-local, and the context's stack
    // is its own to write.
    unsafe {
        let mask = bits_of(&(*context).uc_sigmask);
        if change_mask(SIG_SETMASK, mask).is_ok()
            && let Some(carrier) = Carrier::current()
        {
            let returns_to = arch::return_slot(&mut *context);
            if returns_to.read_unaligned() == libcs_way_to_link() {
                returns_to.write_unaligned(way_to_link as *const () as usize + arch::LINK_ENTRY);
            }
            if mask != carrier.kernel_mask() {
                let copy = RESUMED.with(UnsafeCell::get).cast::<ucontext_t>();
                copy.copy_from(context, 1);
                set_bits(&mut (*copy).uc_sigmask, carrier.kernel_mask());
                context = copy;
            }
        }
        next!(setcontext(context) -> isize)
    }
}

/// Where `makecontext` has a function return to. The code there resumes the link past every symbol.
fn libcs_way_to_link() -> usize {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    #[cold]
    #[inline(never)]
    fn find() -> usize {
        let mut stack = [0_u128; 8];
        // SAFETY: the context is plain data, is never run, and its stack has room for a first frame.
        unsafe {
            let mut context: ucontext_t = zeroed();
            context.uc_stack.ss_sp = stack.as_mut_ptr().cast();
            context.uc_stack.ss_size = size_of_val(&stack);
            next!(makecontext(&raw mut context, way_to_link as *const (), 0) -> ());
            *arch::return_slot(&mut context)
        }
    }
    if ADDRESS.load(Relaxed) == 0 {
        ADDRESS.store(find(), Relaxed);
    }
    ADDRESS.load(Relaxed)
}

#[unsafe(naked)]
unsafe extern "C" fn way_to_link() {
    call_with_link!(follow_link)
}

unsafe extern "C" fn follow_link(link: *mut ucontext_t) -> ! {
    // SAFETY: the program gave this context as the link.
    std::process::exit(if link.is_null() { 0 } else { unsafe { resume(link) as i32 } })
}
