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
    interrupted
        .counter_shortcut(read)
        .and_then(|code| Memory::open()?.write(interrupted.pc(), &code))
        .is_some()
}

pub fn counter_read(interrupted: &mut Interrupted<'_>) -> bool {
    if tls::bubble() == 0 {
        traps::release_counter();
        return true;
    }
    if with_engine(|engine| !engine.world.outside.sharing.is_shared && take_shortcut(interrupted))
        == Some(true)
    {
        return true;
    }
    let objects = Objects::get();
    let ticks = with_engine(|engine| {
        if objects.vdso_code.contains(&interrupted.pc()) && vdso::was_refused() {
            let (what, needs) =
                ("a direct call of the vDSO's clock", "write access to /proc/self/mem");
            engine.fail(Cause::Unsupported { thread: engine.model.number(), what, needs });
        }
        if objects.is_system_code(interrupted.pc()) {
            read_real_counter()
        } else {
            read_counter(engine)
        }
    });
    interrupted.finish_counter_read(ticks.unwrap_or_else(read_real_counter));
    true
}
