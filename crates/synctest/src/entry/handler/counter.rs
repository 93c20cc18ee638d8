//! A read of the CPU's counter that has trapped.

use crate::engine::{read_real_counter, running::read_counter, with_engine};
use crate::report::Cause;
use crate::sys::arch::Interrupted;
use crate::sys::objects::Objects;
use crate::sys::patching::Memory;
use crate::sys::{tls, traps, vdso};

/// A trap costs a hundred times the read, so its function is replaced where that can be done. This
/// is its first trap in a process that has only the bubble, so no thread is in the middle of it.
fn take_shortcut(interrupted: &Interrupted<'_>) -> bool {
    extern "C" fn read() -> u64 {
        with_engine(read_counter).unwrap_or_else(crate::sys::arch::read_counter)
    }
    let Some(code) = interrupted.counter_shortcut(read) else { return false };
    // SAFETY: the new code also gives the counter, and no thread is inside the old.
    Memory::open().and_then(|memory| unsafe { memory.write(interrupted.pc(), &code) }).is_some()
}

pub fn counter_read(interrupted: &mut Interrupted<'_>) -> bool {
    if tls::bubble() == 0 {
        traps::release_counter();
        return true;
    }
    if with_engine(|handle| !handle.outside().is_process_shared() && take_shortcut(interrupted))
        == Some(true)
    {
        return true;
    }
    let objects = Objects::get();
    let ticks = with_engine(|handle| {
        if objects.vdso_code.contains(&interrupted.pc()) && vdso::was_refused() {
            let (what, needs) =
                ("a direct call of the vDSO's clock", "write access to /proc/self/mem");
            handle.fail(Cause::Unsupported { thread: handle.model().number(), what, needs });
        }
        if objects.is_system_code(interrupted.pc()) {
            read_real_counter()
        } else {
            read_counter(handle)
        }
    });
    interrupted.finish_counter_read(ticks.unwrap_or_else(read_real_counter));
    true
}
