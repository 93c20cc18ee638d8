//! Makes the atomic operations of the loaded code call the engine, before and after.
//!
//! In a debug build each of Rust's operations is a function, and the calls of those functions are
//! diverted. Elsewhere the instructions themselves are. Either way one instruction is replaced by one
//! of the same length, so other threads may be running the code, and no signal is involved.

use super::image::Image;
use super::names::{self, Role};
use super::room::Room;
use crate::heap::{self, List, Map, scatter};
use crate::model::Point;
use crate::sys::arch::{self, Site};
use crate::sys::atomics;
use crate::sys::objects::{self, Loaded, Objects};
use crate::sys::traps::UNDER_VALGRIND;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

const STT_OBJECT: u8 = 1;
const STT_FUNC: u8 = 2;

/// Takes a site and the address that its operation works on.
pub type Serve = extern "C-unwind" fn(u32, usize);

/// What patched code needs to know of the engine.
#[repr(C)]
pub struct Hook {
    pub serve: AtomicUsize,
    /// Where a carrier has the pointer to its engine.
    pub engine_offset: AtomicUsize,
    /// Where an engine has two `u32`s. There is a point only if the first is at least the second.
    pub queue_offset: AtomicUsize,
}

pub static HOOK: Hook = Hook {
    serve: AtomicUsize::new(0),
    engine_offset: AtomicUsize::new(0),
    queue_offset: AtomicUsize::new(0),
};

/// How many objects had been loaded when the code was last patched.
static LOADS: AtomicU64 = AtomicU64::new(0);
/// Zero, or the address of a sorted `List` of the program's [runtime statics](names::is_runtime_static).
static RUNTIME_STATICS: AtomicU64 = AtomicU64::new(0);
/// Where the last of those ends, once there is a list. The heap and the stacks lie above.
static END_OF_STATICS: AtomicU64 = AtomicU64::new(0);
/// The first object that was not patched in full, and why.
static SHORTFALL: OnceLock<&'static [u8]> = OnceLock::new();

/// Whether every object that is loaded has been through [`install`].
pub fn is_installed() -> bool {
    atomics::load(&LOADS) == objects::loads()
}

/// Patches the objects that are loaded now, other than the system's own.
pub fn install(serve: Serve, engine_offset: usize, queue_offset: usize) {
    HOOK.serve.store(serve as usize, SeqCst);
    HOOK.engine_offset.store(engine_offset, SeqCst);
    HOOK.queue_offset.store(queue_offset, SeqCst);
    let loads = objects::loads();
    objects::find_loader_locks();
    for_each_new_object(|object, is_own, done| {
        done.push(object.start());
        patch(object, is_own, false)
    });
    LOADS.store(loads, SeqCst);
}

/// Calls `visit` with each object that is to be patched and is not among those that are done. It is
/// told whether synctest is linked into the object, and its error is noted as the [`shortfall`].
fn for_each_new_object(
    visit: impl Fn(&Loaded<'_>, bool, &mut List<usize>) -> Result<(), &'static str>,
) {
    struct Done(List<usize>);
    // SAFETY: the list is on the private heap, which any thread may use.
    unsafe impl Send for Done {}
    static DONE: Mutex<Done> = Mutex::new(Done(List::new()));

    let system = Objects::get();
    objects::for_each_loaded(|object| {
        // The loader's lock is held, so only a forked child can find this one taken.
        let (Ok(mut done), Some(header)) = (DONE.try_lock(), object.code_header()) else { return };
        let code = object.range(header);
        // A library of these is synctest itself, an allocator, or the compiler's own runtime.
        let file = object.name().to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let is_compilers = file.starts_with(b"libgcc_s.so") || file.starts_with(b"libstdc++.so");
        let is_own = code.contains(&HOOK.serve.load(SeqCst));
        let is_runtime = !object.is_program()
            && (is_own || is_compilers || code.contains(&(libc::malloc as *const () as usize)));
        if !is_runtime
            && !system.is_system_code(code.start)
            && !done.0.contains(&object.start())
            && let Err(reason) = visit(object, is_own, &mut done.0)
        {
            let words = [name_of(object).to_bytes(), b" ", reason.as_bytes()];
            note_shortfall(|| {
                heap::leak(words.into_iter().flatten().copied().collect::<List<_>>())
            });
        }
    });
}

fn name_of<'a>(object: &'a Loaded<'_>) -> &'a CStr {
    // SAFETY: the kernel gives every program the path that it was started by.
    let program = || unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) };
    if object.is_program() { program() } else { object.name() }
}

/// Keeps the first reason why code has atomics that are not points.
pub fn note_shortfall(reason: impl FnOnce() -> &'static [u8]) {
    SHORTFALL.get_or_init(reason);
}

/// Called at the end of a bubble, to see whether it has used code that came too late to be patched.
#[inline]
pub fn note_late_objects() {
    if atomics::load(&LOADS) != 0 && !is_installed() {
        for_each_new_object(|object, is_own, _| patch(object, is_own, true));
    }
}

/// Says which code has atomics that are not points, and why.
#[inline]
pub fn shortfall() -> Option<&'static [u8]> {
    SHORTFALL.get().copied()
}

/// Whether `address` is in a static of std's or synctest's.
#[inline(always)]
pub fn is_runtime_static(address: usize) -> bool {
    (address as u64) < atomics::load(&END_OF_STATICS) && is_among_statics(address)
}

fn is_among_statics(address: usize) -> bool {
    let list = atomics::load(&RUNTIME_STATICS);
    // SAFETY: the list is never freed or changed.
    let list = unsafe { &*(list as *const List<Range<usize>>) };
    let (mut low, mut high) = (0, list.len());
    if address < list[low].start {
        return false;
    }
    while high - low > 1 {
        let middle = (low + high) / 2;
        if address < list[middle].start { high = middle } else { low = middle }
    }
    address < list[low].end
}

/// A set of addresses that is quick to ask in a debug build, and that has a few too many.
struct Marks(List<bool>);

impl Marks {
    const COUNT: u32 = 1 << 15;

    fn new() -> Self {
        let mut marks = List::new();
        while marks.len() < Self::COUNT {
            marks.push(false);
        }
        Self(marks)
    }

    fn add(&mut self, address: usize) {
        self.0[scatter(address as u64) % Self::COUNT] = true;
    }

    #[inline(always)]
    fn may_have(&self, address: usize) -> bool {
        self.0[scatter(address as u64) % Self::COUNT]
    }
}

/// The functions of an object that have a [`Role`], by address.
struct Roles {
    all: Map<Role>,
    /// Most calls are to none of them.
    marks: Marks,
    has_callees: bool,
    /// Whether atomic loads are functions. If not, the program's code may be inlined into any of std's.
    is_unoptimised: bool,
    has_default_allocator: bool,
}

impl Roles {
    fn of(object: &Loaded<'_>, image: &Image<'_>) -> Self {
        let mut roles = Self {
            all: Map::default(),
            marks: Marks::new(),
            has_callees: false,
            is_unoptimised: false,
            has_default_allocator: false,
        };
        let (mut symbols, table) = image.symbols().unwrap_or_default();
        let mut statics = List::new();
        while let [symbol, rest @ ..] = symbols {
            symbols = rest;
            let (kind, name) = (symbol.st_info & 0xF, symbol.st_name as usize);
            if (kind != STT_FUNC && kind != STT_OBJECT)
                || symbol.st_shndx == 0
                || name > table.len()
            {
                continue;
            }
            let (name, start) = (&table[name..], object.bias + symbol.st_value as usize);
            if kind == STT_OBJECT {
                if object.is_program() && symbol.st_size != 0 && names::is_runtime_static(name) {
                    statics.push(start..start + symbol.st_size as usize);
                }
            } else if let Some(role) = names::role_of_function(name) {
                roles.all.insert(start as u64, role);
                roles.marks.add(start);
                roles.has_callees |= matches!(role, Role::Atomic { .. } | Role::Allocator);
                roles.is_unoptimised |= matches!(role, Role::Atomic { is_load: true, .. });
                roles.has_default_allocator |= matches!(role, Role::DefaultAllocator);
            }
        }
        if !statics.is_empty() {
            statics.sort_unstable_by_key(|range| range.start);
            let end = statics[statics.len() - 1].end;
            RUNTIME_STATICS.store(std::ptr::from_ref(heap::leak(statics)) as u64, SeqCst);
            END_OF_STATICS.store(end as u64, SeqCst);
        }
        roles
    }

    #[inline(always)]
    fn get(&self, address: usize) -> Option<Role> {
        if self.marks.may_have(address) { self.all.get(address as u64) } else { None }
    }

    /// The role of a function whose calls are to be diverted.
    fn callee(&self, address: usize) -> Option<Role> {
        match self.get(address) {
            role @ Some(Role::Atomic { .. }) => role,
            role @ Some(Role::Allocator) if !self.has_default_allocator => role,
            _ => None,
        }
    }
}

/// A hash of the crate that each of these functions is in, by address.
fn crates_of(functions: &List<usize>, object: &Loaded<'_>, image: &Image<'_>) -> Map<u32> {
    let (mut crates, mut marks) = (Map::default(), Marks::new());
    functions.iter().for_each(|&start| marks.add(start));
    let (mut symbols, table) = image.symbols().unwrap_or_default();
    while let [symbol, rest @ ..] = symbols {
        symbols = rest;
        let start = object.bias + symbol.st_value as usize;
        if symbol.st_info & 0xF == STT_FUNC && marks.may_have(start) {
            let name = names::crate_of(table.get(symbol.st_name as usize..).unwrap_or_default());
            let mix = |hash: u32, &byte: &u8| scatter(u64::from(hash) << 8 | u64::from(byte));
            crates.insert(start as u64, name.iter().fold(0, mix) >> Point::CRATE);
        }
    }
    crates
}

/// `is_own` says that synctest is linked into the object. The error completes a sentence about it.
fn patch(object: &Loaded<'_>, is_own: bool, is_late: bool) -> Result<(), &'static str> {
    if cfg!(sanitizer) || *UNDER_VALGRIND {
        return Err("runs under a sanitizer or valgrind");
    }
    let mut image = Image::open(object).ok_or("cannot be read from its file")?;
    if is_own && image.symbols().is_none() {
        return Err("has been stripped of the symbols that tell its code from synctest's");
    }
    let (roles, mut sites, mut functions) =
        (Roles::of(object, &image), List::<Site>::new(), List::new());
    let constants = object.segment(libc::PT_GNU_RELRO).unwrap_or_default();
    let callee = |address| roles.callee(address);
    let callee = roles.has_callees.then_some(&callee as &dyn Fn(usize) -> Option<Role>);
    // An object with no unwind tables has no code but what the linker adds.
    let _ = image.for_each_function(|start, code| {
        if matches!(roles.get(start), None | Some(Role::Minor)) {
            arch::find_sites(start, code, callee, &constants, &mut sites);
            while functions.len() < sites.len() {
                functions.push(start);
            }
        }
    });
    if sites.is_empty() {
        return Ok(());
    }
    if is_late {
        return Err("was loaded after the last thread had started");
    }

    image.update_copy();
    let (mut room, mut is_complete) = (Room::below(object.start()), true);
    let crates = crates_of(&functions, object, &image);
    let salt = (image.code.len() as u64) << 32;
    // A site's jump may use the bytes after it, so those must have their last value first.
    while let (Some(site), Some(function)) = (sites.pop(), functions.pop()) {
        let is_minor = roles.is_unoptimised && roles.get(function).is_some();
        let is_load = matches!(site.role, Role::Atomic { is_load: true, .. });
        let number = scatter(salt | (site.address - image.code.start) as u64) << Point::FLAGS;
        let number = (number % (1 << Point::CRATE))
            | crates.get(function as u64).unwrap_or(0) << Point::CRATE
            | if is_load { Point::LOAD } else { 0 }
            | if is_minor { Point::MINOR } else { 0 };
        is_complete &= arch::divert(&site, number, image.copy(site.address), &mut room).is_some();
    }
    // SAFETY: each instruction that differs leads to a stub, which does its work and comes back.
    (room.seal().and_then(|()| unsafe { image.replace_code() }))
        .ok_or("may not have its code changed")?;
    if is_complete {
        Ok(())
    } else {
        Err("has some that are too short to patch where it is loaded")
    }
}
