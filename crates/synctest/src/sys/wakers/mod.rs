//! The methods of `std::task::Waker`, which are functions of their own in a debug build.
//!
//! Every async runtime goes through them. Each is a call through the waker's table and nothing more,
//! so synctest can put a function of its own in its place.

mod ended;
mod sites;

pub use ended::have_ended;
pub use sites::Sites;

use super::patching::Memory;
use std::mem::transmute;

/// A `Waker`, as the program's compiler lays it out. [`replace`] checks that it does.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawWaker {
    pub table: &'static Table,
    /// Tells one task from another.
    pub data: usize,
}

/// A `RawWakerVTable`. Rust passes these arguments and results in the registers that C does.
#[repr(C)]
pub struct Table {
    pub clone: unsafe extern "C-unwind" fn(usize) -> RawWaker,
    pub wake: unsafe extern "C-unwind" fn(usize),
    pub wake_by_ref: unsafe extern "C-unwind" fn(usize),
    pub drop: unsafe extern "C-unwind" fn(usize),
}

/// The functions that take the place of the methods.
pub struct Replacements {
    pub clone: unsafe extern "C-unwind" fn(&RawWaker) -> RawWaker,
    pub wake: unsafe extern "C-unwind" fn(RawWaker),
    pub wake_by_ref: unsafe extern "C-unwind" fn(&RawWaker),
    pub drop: unsafe extern "C-unwind" fn(&RawWaker),
    pub will_wake: extern "C" fn(&RawWaker, &RawWaker) -> bool,
}

/// The methods, in the order in which they are replaced. A task is first seen in one of the last two,
/// so a failure on the way cannot leave tasks whose wakes go unseen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Method {
    Wake,
    WakeByRef,
    Drop,
    WillWake,
    Clone,
}

/// One copy of a method. Each crate that uses a method has a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Site {
    method: Method,
    /// Its address, less that of the program's entry point.
    offset: i32,
    size: u8,
}

/// The most bytes that a copy may have. The largest has about 100.
const LARGEST: usize = u8::MAX as usize;

/// Puts a jump to its replacement at each site. If that cannot be done, no task is ever seen.
///
/// # Safety
/// `sites` are this program's, and no other thread runs its code. Each replacement does what its
/// method does.
pub unsafe fn replace(sites: &Sites, with: &Replacements) -> Option<()> {
    // SAFETY: `getauxval` has no preconditions.
    let entry = unsafe { libc::getauxval(libc::AT_ENTRY) } as usize;
    let (memory, mut checked) = (Memory::open()?, None);
    for site in &sites.list {
        let address = entry.wrapping_add_signed(site.offset as isize);
        let is_first = checked.replace(site.method) != Some(site.method);
        // SAFETY: the site is a copy of that method, and has not been replaced.
        if is_first && !unsafe { has_our_layout(site.method, address) } {
            return None;
        }
        let target = match site.method {
            Method::Wake => with.wake as usize,
            Method::WakeByRef => with.wake_by_ref as usize,
            Method::Drop => with.drop as usize,
            Method::WillWake => with.will_wake as usize,
            Method::Clone => with.clone as usize,
        };
        let mut code = [FILLER; LARGEST];
        if write_jump(&mut code, address, target) > site.size as usize {
            return None;
        }
        // SAFETY: the caller's promise, and the bytes stay within the function.
        unsafe { memory.write(address, &code[..site.size as usize]) }?;
    }
    Some(())
}

/// Calls a method on a waker of ours, to see whether it takes the waker for a [`RawWaker`]. Rust does
/// not promise that, and a command may run a program from any compiler.
///
/// # Safety
/// `address` is a copy of `method`.
unsafe fn has_our_layout(method: Method, address: usize) -> bool {
    /// The data starts as a table does, so a method that takes it for the table calls `ignore`.
    #[repr(C)]
    struct Data([unsafe extern "C-unwind" fn(usize) -> RawWaker; 4], Option<Method>);
    extern "C-unwind" fn ignore(data: usize) -> RawWaker {
        RawWaker { table: &TABLE, data }
    }
    macro_rules! entry {
        ($method:ident, $result:ty, $finish:expr) => {{
            unsafe extern "C-unwind" fn entry(data: usize) -> $result {
                // SAFETY: only the waker below has this table.
                unsafe { (*(data as *mut Data)).1 = Some(Method::$method) };
                $finish(data)
            }
            entry
        }};
    }
    static TABLE: Table = Table {
        clone: entry!(Clone, RawWaker, ignore),
        wake: entry!(Wake, (), |_| ()),
        wake_by_ref: entry!(WakeByRef, (), |_| ()),
        drop: entry!(Drop, (), |_| ()),
    };
    let mut data = Data([ignore; 4], None);
    let waker = RawWaker { table: &TABLE, data: &raw mut data as usize };
    // SAFETY: the waker is valid in either order of its fields, and any result is left in registers.
    unsafe {
        match method {
            Method::WillWake => return true,
            Method::Wake => transmute::<usize, extern "C" fn(RawWaker)>(address)(waker),
            _ => transmute::<usize, extern "C" fn(&RawWaker)>(address)(&waker),
        }
    }
    data.1 == Some(method)
}

/// What follows a jump, so that a reader of the code finds no half of an old instruction.
const FILLER: u8 = if cfg!(target_arch = "x86_64") { 0xCC } else { 0 };

/// Starts `code` with a jump that keeps the arguments, and returns its length.
#[cfg(target_arch = "x86_64")]
fn write_jump(code: &mut [u8], from: usize, to: usize) -> usize {
    if let Ok(distance) = i32::try_from(to as isize - (from + 5) as isize) {
        code[0] = 0xE9; // jmp distance
        code[1..5].copy_from_slice(&distance.to_le_bytes());
        return 5;
    }
    code[..12].copy_from_slice(&[0x48, 0xB8, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xE0]); // mov rax; jmp rax
    code[2..10].copy_from_slice(&to.to_le_bytes());
    12
}

/// Starts `code` with a jump that keeps the arguments, and returns its length.
#[cfg(target_arch = "aarch64")]
fn write_jump(code: &mut [u8], _: usize, to: usize) -> usize {
    let part = |index: u32| index << 21 | (to >> (16 * index)) as u32 % 0x1_0000 * 32 | 16;
    // bti c; movz x16; movk x16, twice; br x16. Linux maps no code above 48 bits unless it is asked to.
    let (movz, movk) = (0xD280_0000, 0xF280_0000);
    let words = [0xD503_245F, movz | part(0), movk | part(1), movk | part(2), 0xD61F_0200];
    code[..20].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    20
}
