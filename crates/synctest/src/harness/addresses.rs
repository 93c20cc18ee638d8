//! Address randomisation, which makes runs with one seed differ.

/// Asks `personality(2)` for the persona without changing it.
const QUERY: libc::c_ulong = 0xffff_ffff;

/// Whether the programs that this thread goes on to exec get random addresses.
pub fn are_random() -> bool {
    // SAFETY: the call takes a number, and this one changes nothing.
    unsafe { libc::personality(QUERY) & libc::ADDR_NO_RANDOMIZE == 0 }
}

/// Turns randomisation on or off for the programs that this thread goes on to exec. Containers
/// often forbid that, and then the program runs anyway. It is safe between fork and exec.
pub fn randomise(on: bool) {
    // SAFETY: the calls take numbers, and affect only later execs.
    unsafe {
        let others = libc::personality(QUERY) & !libc::ADDR_NO_RANDOMIZE;
        libc::personality((others | if on { 0 } else { libc::ADDR_NO_RANDOMIZE }) as libc::c_ulong);
    }
}
