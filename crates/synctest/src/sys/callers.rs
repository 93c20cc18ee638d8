//! Tells cheaply by which calls the running code was reached, and names them later.
//!
//! To unwind a stack takes microseconds. But a function's frame has the same size on every call, so the
//! same calls leave the same return addresses at the same distances from the stack pointer. Each path is
//! unwound once, into a tree that has the innermost calls nearest its root. From then on it is known by
//! one comparison for each frame.

use super::{kernel, stack};
use crate::heap::{self, List};
use std::arch::{asm, naked_asm};
use std::backtrace::Backtrace;
use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr::null_mut;

/// Recursion can make paths of any length and number. Past these, a path lacks its outer calls.
const LONGEST_PATH: u32 = 256;
const MOST_CALLS: u32 = 1 << 18;
const LARGEST_FRAME: usize = 4 << 20;
/// Calls are allocated this many at a time.
const BATCH: u32 = 128;
/// An offset that is past every bound. A call with it marks the end of a path.
const END: usize = usize::MAX >> 1;
const WORD: usize = size_of::<usize>();

/// The number of a path's outermost call.
pub type Path = u32;

struct Call {
    /// How far above the stack pointer its return address lies.
    offset: usize,
    returns_to: usize,
    /// The first of the calls that have led to this one, and the next that has led where this one did.
    outer: *mut Call,
    sibling: *mut Call,
    /// The path without this call, and the path with it.
    inner: Path,
    path: Path,
}

/// The paths that have been seen. Calls are never moved or freed.
pub struct Callers {
    batches: List<*mut Call>,
    count: u32,
    root: *mut Call,
}

impl Default for Callers {
    fn default() -> Self {
        Self { batches: List::new(), count: 0, root: null_mut() }
    }
}

impl Callers {
    /// The path to the caller from the frame that holds the address `bound`, or else from the start of
    /// the stack.
    #[inline(never)]
    pub fn identify(&mut self, bound: usize) -> Path {
        let start = stack::pointer();
        let reach = if bound > start { bound - start } else { END - 1 };
        if self.count == 0 {
            self.root = self.add(0, 0, 0);
        }
        // SAFETY: the tree has only paths that began in this frame.
        let (mut call, is_whole) = unsafe { follow(self.root, start, reach) };
        if !is_whole && self.count < MOST_CALLS {
            call = self.learn(call, start, reach);
        }
        // SAFETY: calls are never freed.
        unsafe { (*call).path }
    }

    /// Unwinds the stack, and adds the calls that lie beyond `known`.
    #[cold]
    #[inline(never)]
    fn learn(&mut self, known: *mut Call, start: usize, reach: usize) -> *mut Call {
        let mut walk = Walk { callers: self, last: known, start, reach, floor: start, length: 0 };
        // SAFETY: `visit` takes its argument for a `Walk`, and calls are never freed.
        unsafe {
            _Unwind_Backtrace(visit, &raw mut walk as *mut c_void);
            let last = walk.last;
            if (*last).offset > reach {
                return self.call((*last).inner);
            }
            self.add_outer(last, END, 0);
            last
        }
    }

    fn call(&self, path: Path) -> *mut Call {
        (self.batches[path / BATCH] as usize + (path % BATCH) as usize * size_of::<Call>()) as _
    }

    fn add(&mut self, inner: Path, offset: usize, returns_to: usize) -> *mut Call {
        let path = self.count;
        if path % BATCH == 0 {
            self.batches.push(heap::reserve::<[Call; BATCH as usize]>().as_mut_ptr().cast());
        }
        self.count += 1;
        let (call, none) = (self.call(path), null_mut());
        // SAFETY: the place is reserved and unused, and a call needs no drop.
        unsafe { *call = Call { offset, returns_to, outer: none, sibling: none, inner, path } };
        call
    }

    /// # Safety
    /// `inner` is a call of this tree.
    unsafe fn add_outer(&mut self, inner: *mut Call, offset: usize, to: usize) -> *mut Call {
        // SAFETY: the caller's promise.
        unsafe {
            let call = self.add((*inner).path, offset, to);
            ((*call).sibling, (*inner).outer) = ((*inner).outer, call);
            call
        }
    }

    /// The return addresses of a path, innermost first.
    pub fn addresses(&self, path: Path) -> Vec<usize> {
        // SAFETY: calls are never freed.
        let call = |path| (path != 0).then(|| unsafe { &*self.call(path) });
        let inwards = std::iter::successors(call(path), |outer| call(outer.inner));
        let mut addresses: Vec<_> = inwards.map(|call| call.returns_to).collect();
        addresses.reverse();
        addresses
    }
}

/// Goes outwards from `call` for as long as the stack at `start` agrees with the tree. Returns the last
/// call that does, and whether the next would lie beyond `reach`. Every wait of a task comes this way,
/// and the same loop in Rust takes ten times longer in a debug build.
///
/// # Safety
/// The paths from `call` began in the frame that is now at `start`. So each word that is read lies in a
/// frame that the word before has shown to be there.
#[inline(always)]
unsafe fn follow(mut call: *mut Call, start: usize, reach: usize) -> (*mut Call, bool) {
    let unmatched: usize;
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "2: mov {next}, [{call} + {outer}]",
            "3: test {next}, {next}; jz 5f",
            "mov {word}, [{next} + {offset}]; cmp {word}, {reach}; ja 5f",
            "mov {word}, [{start} + {word}]; cmp {word}, [{next} + {returns_to}]; jne 4f",
            "mov {call}, {next}; jmp 2b",
            "4: mov {next}, [{next} + {sibling}]; jmp 3b",
            "5:",
            call = inout(reg) call, start = in(reg) start, reach = in(reg) reach,
            next = out(reg) unmatched, word = out(reg) _,
            outer = const offset_of!(Call, outer), sibling = const offset_of!(Call, sibling),
            offset = const offset_of!(Call, offset), returns_to = const offset_of!(Call, returns_to),
            options(nostack, readonly),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "2: ldr {next}, [{call}, {outer}]",
            "3: cbz {next}, 5f",
            "ldr {word}, [{next}, {offset}]; cmp {word}, {reach}; b.hi 5f",
            "ldr {word}, [{start}, {word}]; ldr {to}, [{next}, {returns_to}]; cmp {word}, {to}; b.ne 4f",
            "mov {call}, {next}; b 2b",
            "4: ldr {next}, [{next}, {sibling}]; b 3b",
            "5:",
            call = inout(reg) call, start = in(reg) start, reach = in(reg) reach,
            next = out(reg) unmatched, word = out(reg) _, to = out(reg) _,
            outer = const offset_of!(Call, outer), sibling = const offset_of!(Call, sibling),
            offset = const offset_of!(Call, offset), returns_to = const offset_of!(Call, returns_to),
            options(nostack, readonly),
        );
    }
    (call, unmatched != 0)
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> i32,
        argument: *mut c_void,
    ) -> i32;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

struct Walk<'a> {
    callers: &'a mut Callers,
    /// The outermost call that the tree has.
    last: *mut Call,
    start: usize,
    reach: usize,
    /// The stack pointer of the frame before.
    floor: usize,
    length: u32,
}

/// Called for each frame, innermost first, with the address that it will go on at and its stack pointer.
unsafe extern "C" fn visit(frame: *mut c_void, walk: *mut c_void) -> i32 {
    const GO_ON: i32 = 0;
    const STOP: i32 = 5;
    // SAFETY: `learn` passes its walk. The words that are read lie in the frame before this one.
    unsafe {
        let (walk, top) = (&mut *(walk as *mut Walk<'_>), _Unwind_GetCFA(frame));
        if top <= walk.start && walk.length == 0 {
            return GO_ON;
        }
        let (returns_to, mut place) = (_Unwind_GetIP(frame), top - WORD);
        walk.length += 1;
        if returns_to == 0 || walk.length > LONGEST_PATH || !is_one_frame(walk.floor, top) {
            return STOP;
        }
        // x86-64 keeps the address in the top word of the frame before, and aarch64 among the registers
        // that are saved there. Where it is not found, the frame is a signal's.
        while *(place as *const usize) != returns_to {
            place -= WORD;
            if place < walk.floor || top - place > 32 * WORD {
                return STOP;
            }
        }
        walk.floor = top;
        let offset = place - walk.start;
        if offset > (*walk.last).offset {
            walk.last = walk.callers.add_outer(walk.last, offset, returns_to);
        }
        if offset > walk.reach { STOP } else { GO_ON }
    }
}

/// Whether the memory from `floor` to `top` is on one stack. A fiber's callers are on another, which lies
/// beyond a guard page and at no fixed distance.
fn is_one_frame(floor: usize, top: usize) -> bool {
    const PAGE: usize = 4096;
    top > floor
        && top - floor <= LARGEST_FRAME
        && (top - floor < PAGE || (floor..top).step_by(PAGE).all(kernel::is_readable))
}

/// Names return addresses. std can name only those of the stack that it runs on, so it is given a
/// made-up stack that has the address and then zeros, at which an unwinder stops.
pub struct Namer(Vec<usize>);

impl Namer {
    /// Room for a frame on each side of the address. Nothing touches more than a few pages of it.
    const WORDS: usize = 3 * LARGEST_FRAME / WORD;

    pub fn new() -> Self {
        Self(vec![0; Self::WORDS])
    }

    /// The frames of one return address, as `Backtrace` displays them. There are several if functions
    /// were inlined there.
    pub fn name(&mut self, address: usize) -> String {
        extern "C" fn capture(backtrace: &mut Option<Backtrace>) {
            *backtrace = Some(Backtrace::force_capture());
        }
        let (frame, mut backtrace) = (&mut self.0[Self::WORDS / 2..], None);
        frame[1] = address;
        // SAFETY: the unwinder reads the made-up frames, and nothing returns into them.
        unsafe { as_if_called_from(&mut backtrace, frame.as_ptr(), capture) };
        let text = backtrace.map(|backtrace| backtrace.to_string()).unwrap_or_default();
        let lines = text.lines().skip_while(|line| !line.contains("as_if_called_from")).skip(1);
        let lines = lines.skip_while(|line| line.trim_start().starts_with("at "));
        lines.flat_map(|line| [line, "\n"]).collect()
    }
}

/// Calls `capture`, with unwind tables that say that this function's own return address is the second
/// word of `frame`. The caller's frame pointer seems to point at the zeros above that.
#[unsafe(naked)]
unsafe extern "C" fn as_if_called_from(
    backtrace: &mut Option<Backtrace>,
    frame: *const usize,
    capture: extern "C" fn(&mut Option<Backtrace>),
) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "push rbp; lea rbp, [rsi + 16]",
        ".cfi_def_cfa rbp, 0",
        "call rdx",
        "pop rbp; ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!; add x29, x1, 16",
        ".cfi_def_cfa x29, 0; .cfi_offset x30, -8",
        "blr x2",
        "ldp x29, x30, [sp], 16; ret",
        ".cfi_endproc",
    );
}
