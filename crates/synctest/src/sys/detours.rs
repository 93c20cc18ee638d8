//! Catches code that bypasses libc on aarch64, whose kernels lack one trap or both.
//!
//! Each inline system call and counter read becomes a branch to a stub of its own. No signal is
//! involved, so it works under a debugger and in a thread that blocks signals, and outside a bubble
//! the stub runs the instruction itself. A site that cannot be changed stays as it is, and is
//! reported as on any machine without the traps.

use super::arch::{self, BRANCH_REACH, Serve, Stub};
use super::kernel::raw;
use super::objects::{self, Objects};
use super::patching::Memory;
use super::traps::UNDER_VALGRIND;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

/// Stubs are mapped this much at a time, which is whole pages of any size.
const AREA: usize = 64 << 10;
/// The distance between the addresses that are tried for an area.
const STRIDE: usize = 1 << 20;

static SERVE: OnceLock<Serve> = OnceLock::new();
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

struct Done {
    /// The segments of code that have been read. Once an object is unloaded, another may take its place.
    segments: Vec<usize>,
    unloads: u64,
    /// What is left of the last area for stubs.
    room: Range<usize>,
}

/// Names the function that the detours will lead to.
pub fn register(serve: Serve) {
    SERVE.get_or_init(|| serve);
}

/// Puts a detour at each site of the objects that are loaded now, other than the system's own.
pub fn install() {
    IS_INSTALLED.store(true, Relaxed);
    update();
}

/// Does the same for the objects that have been loaded since, if [`install`] has been called.
pub fn update() {
    static DONE: Mutex<Done> = Mutex::new(Done { segments: Vec::new(), unloads: 0, room: 0..0 });
    let Some(&serve) = SERVE.get().filter(|_| IS_INSTALLED.load(Relaxed) && !*UNDER_VALGRIND)
    else {
        return;
    };
    let system = Objects::get();
    objects::for_each_code(|code, unloads| {
        // The loader's lock is held, so only a forked child can find this one taken.
        let Ok(mut done) = DONE.try_lock() else { return };
        if std::mem::replace(&mut done.unloads, unloads) != unloads {
            done.segments.clear();
        }
        let start = code.as_ptr() as usize;
        if !system.is_system_code(start) && !done.segments.contains(&start) {
            done.segments.push(start);
            rewrite(code, serve, &mut done.room);
        }
    });
}

fn rewrite(code: &[u8], serve: Serve, room: &mut Range<usize>) {
    // The code must not change while it is being read.
    let (sites, mut memory) = (arch::bypasses(code).collect::<Vec<_>>(), None);
    for (site, instruction) in sites {
        if arch::is_frequency_read(instruction) {
            arch::note_frequency_read();
        } else if let Some(memory) = memory.get_or_insert_with(Memory::open)
            && let Some(address) = take_room(room, site)
        {
            let stub = Stub::new(address, site, instruction, serve);
            // SAFETY: the kernel makes what it writes to code visible to every CPU. Another thread
            // may be at the site, and finds either the old instruction or a whole detour.
            let _ = unsafe {
                memory
                    .write(address, stub.as_bytes())
                    .and_then(|()| memory.write(site, &arch::branch(site, address).to_le_bytes()))
            };
        }
    }
}

fn reaches(site: usize, address: usize) -> bool {
    site.abs_diff(address) < BRANCH_REACH - AREA
}

/// The address for one more stub.
fn take_room(room: &mut Range<usize>, site: usize) -> Option<usize> {
    if room.len() < size_of::<Stub>() || !reaches(site, room.start) {
        *room = map_near(site)?;
    }
    room.start += size_of::<Stub>();
    Some(room.start - size_of::<Stub>())
}

/// Tries below the site first, because the heap grows upwards from the program.
fn map_near(site: usize) -> Option<Range<usize>> {
    let (base, distances) = (site & !(AREA - 1), (STRIDE..BRANCH_REACH).step_by(STRIDE));
    let below = distances.clone().filter_map(|distance| base.checked_sub(distance));
    below.chain(distances.map(|distance| base + distance)).find_map(|hint| {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: without `MAP_FIXED` the kernel takes only free addresses.
        let start =
            usize::try_from(unsafe { raw!(SYS_mmap, hint, AREA, access, kind, -1_i32) }).ok()?;
        if reaches(site, start) {
            return Some(start..start + AREA);
        }
        // SAFETY: it has just been mapped, and nothing refers to it.
        unsafe { raw!(SYS_munmap, start, AREA) };
        None
    })
}
