//! The points at which a seed may switch although the thread makes no system call: atomic operations,
//! which are [patched](points) to come here, and locks that are free.

use crate::engine::carrier::Carrier;
use crate::engine::core::{Engine, Handle};
use crate::model::{Model, Point};
use crate::sys::patching::points::{self, Serve};
use crate::sys::{objects, stack, tls};

/// Whether the calling thread is at a point if it is at an atomic or a lock. Seed 0 gets no further.
#[inline(always)]
pub fn wants_points() -> bool {
    match Carrier::current() {
        Some(carrier) => {
            // SAFETY: a thread in a bubble runs on its carrier, which has an engine. With the gate
            // open, nothing borrows that.
            carrier.is_gate_open() && unsafe { Handle::of(carrier) }.model.wants_points()
        }
        None => false,
    }
}

/// Whether an operation on `address` is the program's own, and not std's or synctest's.
#[inline(always)]
pub fn is_programs(address: usize) -> bool {
    let carrier = tls::bubble();
    (address < carrier || address >= carrier + size_of::<Carrier>())
        && !points::is_runtime_static(address)
}

/// Lets the seed choose another thread, before or after an operation on `address`.
#[inline(always)]
pub fn at_operation(handle: &mut Handle, site: u32, address: usize) {
    let engine = &mut **handle;
    if engine.model.wants_points()
        && !engine.model.holds_switches
        && engine.model.call_outs == 0
        && engine.may_switch()
        && !is_in_loader(engine)
        && engine.model.pauses_at_operation(&Point { site, address, stack: stack::pointer() })
    {
        handle.schedule();
    }
}

/// Whether the current thread holds a lock of the loader's, as it does while a library's constructors
/// run. The engine needs those locks itself.
#[inline(always)]
pub(super) fn is_in_loader(engine: &mut Engine) -> bool {
    objects::has_loader_owner()
        && objects::loader_owners().contains(&engine.threads().own_thread_id())
}

/// Patches the code that has been loaded, so that its atomics call `serve`.
pub fn patch(serve: Serve) {
    let queue_offset = std::mem::offset_of!(Engine, model) + Model::QUEUE_OFFSET;
    points::install(serve, Carrier::ENGINE_OFFSET, queue_offset);
}

/// [`patch`] for a bubble that is about to have another thread. That takes none of the bubble's time.
#[cold]
pub fn patch_for_thread(handle: &mut Handle, serve: Serve) {
    let is_ours = |&owner: &i32| owner != 0 && handle.threads().find_by_thread_id(owner).is_some();
    if !objects::loader_owners().iter().any(is_ours) && !points::is_installed() {
        handle.carrier.while_waiting(|| patch(serve));
        handle.busy.meter.cpu = 0;
    }
}
