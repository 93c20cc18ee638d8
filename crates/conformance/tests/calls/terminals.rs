//! Pseudoterminals.

use crate::tools::*;

cases!(large_writes, reads_without_a_minimum, reads_with_a_minimum);

/// The master and the slave, in raw mode with this `VMIN` and `VTIME`.
unsafe fn terminal(bytes: u8, tenths: u8) -> (c_int, c_int) {
    let (mut master, mut slave, settings) = (0, 0, new::<termios>());
    assert_eq!(openpty(&mut master, &mut slave, null_mut(), null(), null()), 0);
    tcgetattr(slave, settings);
    cfmakeraw(settings);
    ((*settings).c_cc[VMIN], (*settings).c_cc[VTIME]) = (bytes, tenths);
    assert_eq!(tcsetattr(slave, TCSANOW, settings), 0);
    (master, slave)
}

/// A terminal that is ready may have room for less than a pipe that is.
unsafe fn large_writes() {
    const SIZE: usize = 300_000;
    let (master, slave) = terminal(1, 0);
    for (output, input) in [(master, slave), (slave, master)] {
        let reader = start(move || drain(input, SIZE));
        call!(put(output, SIZE), reader.join().unwrap(), fcntl(output, F_GETFL) & O_NONBLOCK);
    }
}

unsafe fn reads_without_a_minimum() {
    let (master, slave) = terminal(0, 0);
    call!(get(slave, 9));
    woken!(get(master, 9), put(slave, 2));
    call!(get(terminal(0, 1).1, 9));
    let (master, slave) = terminal(0, 255);
    woken!(get(slave, 9), put(master, 2));
}

unsafe fn reads_with_a_minimum() {
    for tenths in [0, 255] {
        let (master, slave) = terminal(4, tenths);
        call!(put(master, 3), get(slave, 1));
        woken!(get(slave, 9), put(master, 2));
    }
    let (master, slave) = terminal(4, 1);
    woken!(get(slave, 9), put(master, 2));
}
