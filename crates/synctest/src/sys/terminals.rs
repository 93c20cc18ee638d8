//! System calls on terminals: termios(3) and pty(7).

use super::io;
use super::kernel::{self, raw};
use super::net::Owned;

/// The major numbers of the slave ends of pseudoterminals, from the kernel's `devices.txt`.
const SLAVE_DEVICES: std::ops::RangeInclusive<u32> = 136..=143;

/// When a read in noncanonical mode returns.
#[derive(Clone, Copy)]
pub struct ReadLimits {
    /// `VMIN`.
    pub bytes: u8,
    /// `VTIME`.
    pub tenths: u8,
}

/// `None` if a read returns as soon as it has anything to give.
pub fn read_limits(fd: i32) -> Option<ReadLimits> {
    let mut number = 0_u32;
    // SAFETY: the structure is plain data, and starts as the kernel's smaller one does.
    let (settings, is_master) = unsafe {
        let mut settings: libc::termios = kernel::zeroed();
        if raw!(SYS_ioctl, fd, libc::TCGETS, &raw mut settings) != 0 {
            return None;
        }
        (settings, raw!(SYS_ioctl, fd, libc::TIOCGPTN, &raw mut number) == 0)
    };
    // A master shows the settings of its slave, which do not apply to its own reads.
    (!is_master && settings.c_lflag & libc::ICANON == 0).then(|| ReadLimits {
        bytes: settings.c_cc[libc::VMIN],
        tenths: settings.c_cc[libc::VTIME],
    })
}

pub fn has_input(fd: i32) -> bool {
    let mut count = 0_i32;
    // SAFETY: the request fills one integer.
    unsafe { raw!(SYS_ioctl, fd, libc::FIONREAD, &raw mut count) };
    count != 0
}

/// Runs `call` with a non-blocking descriptor of this terminal. Processes often share the open file
/// of a slave, and must not find it non-blocking, so a slave is opened again where that is possible.
pub fn without_blocking<T>(fd: i32, call: impl FnOnce(i32) -> T) -> T {
    match open_again(fd) {
        Some(own) => call(own.0),
        None => io::without_blocking(fd, || call(fd)),
    }
}

fn open_again(fd: i32) -> Option<Owned> {
    let flags = kernel::status_flags(fd);
    // A new open file would not share a hang-up.
    if flags & libc::O_NONBLOCK != 0
        || !SLAVE_DEVICES.contains(&libc::major(kernel::stat(fd, c"")?.st_rdev))
        || kernel::poll_one(fd, 0, 0) != 0
    {
        return None;
    }
    io::open_again(fd)
}
