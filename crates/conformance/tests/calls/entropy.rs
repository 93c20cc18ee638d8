//! Random bytes.

use crate::tools::*;

cases!(sizes_and_flags, draws_differ);

unsafe fn sizes_and_flags() {
    for size in [0, 1, 7, 256, 4099] {
        call!(getrandom(bytes(size), size, 0), getentropy(bytes(size), size));
    }
    for flags in [GRND_NONBLOCK, GRND_RANDOM, GRND_INSECURE, 64] {
        call!(getrandom(bytes(8), 8, flags), syscall(SYS_getrandom, bytes(8), 8, flags));
    }
    // From 2.41 glibc's function goes through the vDSO, which checks for neither of these mistakes.
    call!(syscall(SYS_getrandom, bytes(8), 8, GRND_RANDOM | GRND_INSECURE));
    call!(getrandom(null_mut(), 0, 0), syscall(SYS_getrandom, null_mut::<u8>(), 8, 0));
}

unsafe fn draw() -> [u8; 19] {
    let mut buffer = [0; 19];
    getrandom(buffer.as_mut_ptr().cast(), 17, 0);
    buffer
}

unsafe fn draws_differ() {
    see!(draw() != draw(), elsewhere(|| draw()) != elsewhere(|| draw()), draw()[17..].to_vec());
    let ((input, output), theirs) = (new_pipe(), new::<[u8; 19]>());
    status_of(forked(|| write(output, draw().as_ptr().cast(), 19) as c_int));
    see!(read(input, theirs.cast(), 19), *theirs != draw());
}
