//! Socket options, and the ones that a TCP socket takes with it into the bubble's own network.

use super::Owned;
use crate::model::net::{Opt, Options};
use crate::sys::kernel::raw;
use libc::*;

/// The level and name of each value of [`Options`]. `SO_LINGER` has two.
const KEPT: [[i32; 2]; Options::COUNT] = [
    [SOL_SOCKET, SO_KEEPALIVE],
    [IPPROTO_TCP, TCP_KEEPIDLE],
    [IPPROTO_TCP, TCP_KEEPINTVL],
    [IPPROTO_TCP, TCP_KEEPCNT],
    [IPPROTO_TCP, TCP_USER_TIMEOUT],
    [IPPROTO_TCP, TCP_SYNCNT],
    [SOL_SOCKET, SO_SNDBUF],
    [SOL_SOCKET, SO_RCVBUF],
    [SOL_SOCKET, SO_RCVLOWAT],
    [SOL_SOCKET, SO_LINGER],
    [SOL_SOCKET, SO_LINGER],
    [SOL_SOCKET, SO_REUSEADDR],
    [SOL_SOCKET, SO_REUSEPORT],
    [IPPROTO_TCP, TCP_NODELAY],
    [IPPROTO_TCP, TCP_CORK],
    [IPPROTO_TCP, TCP_QUICKACK],
    [IPPROTO_TCP, TCP_MAXSEG],
    [IPPROTO_TCP, TCP_NOTSENT_LOWAT],
    [IPPROTO_TCP, TCP_LINGER2],
    [IPPROTO_IP, IP_TTL],
    [IPPROTO_IP, IP_TOS],
    [IPPROTO_IPV6, IPV6_V6ONLY],
    [IPPROTO_IPV6, IPV6_TCLASS],
    [IPPROTO_IPV6, IPV6_UNICAST_HOPS],
];

/// An option's value, or zeros if the socket has no such option.
pub fn option<const WORDS: usize>(fd: i32, level: i32, name: i32) -> [i32; WORDS] {
    let (mut value, mut length) = ([0; WORDS], 4 * WORDS as u32);
    // SAFETY: the value is as long as stated.
    unsafe { raw!(SYS_getsockopt, fd, level, name, &raw mut value, &raw mut length) };
    value
}

pub fn set_option(fd: i32, level: i32, name: i32, value: &[i32]) {
    // SAFETY: the value is as long as stated.
    unsafe { raw!(SYS_setsockopt, fd, level, name, value.as_ptr(), 4 * value.len()) };
}

/// Has a close of the socket reset its connection.
pub fn reset_on_close(fd: i32) {
    set_option(fd, SOL_SOCKET, SO_LINGER, &[1, 0]);
}

/// Turns `SO_LINGER` off, unless its time is zero, which asks for a reset.
pub fn stop_lingering(fd: i32) {
    if !option::<2>(fd, SOL_SOCKET, SO_LINGER).contains(&0) {
        set_option(fd, SOL_SOCKET, SO_LINGER, &[0, 0]);
    }
}

/// Where in [`Options`] an option's value is kept, if it is.
pub fn kept_at(option: [i32; 2]) -> Option<std::ops::Range<usize>> {
    let first = KEPT.iter().position(|&kept| kept == option)?;
    Some(first..first + 1 + usize::from(option == [SOL_SOCKET, SO_LINGER]))
}

/// Reads the option that is kept at `place` from a TCP socket.
pub fn read_kept(fd: i32, options: &mut Options, place: std::ops::Range<usize>) {
    let [level, name] = KEPT[place.start];
    options.values[place.clone()].copy_from_slice(&option::<2>(fd, level, name)[..place.len()]);
}

/// The options of a TCP socket that is not connected. The sizes of its buffers are kept only if they
/// are not those of a new socket.
pub fn options_of(fd: i32, may_have_sizes: bool) -> Options {
    let mut options = Options::default();
    KEPT.into_iter().filter_map(kept_at).for_each(|place| read_kept(fd, &mut options, place));
    let new = may_have_sizes.then(|| Owned::socket(AF_INET, SOCK_STREAM));
    for size in [Opt::SendBuffer, Opt::ReceiveBuffer] {
        let name = KEPT[size as usize][1];
        if new.as_ref().is_none_or(|new| option(new.0, SOL_SOCKET, name) == [options[size]]) {
            options[size] = 0;
        }
    }
    options
}

/// Gives a new TCP socket these options, as far as they differ from its own.
pub fn restore_options(fd: i32, options: &Options) {
    let own = options_of(fd, false);
    for (option @ [level, name], place) in KEPT.into_iter().filter_map(|o| Some((o, kept_at(o)?))) {
        let value = &options.values[place.clone()];
        match option {
            _ if *value == own.values[place] => {}
            // The kernel doubles a size that it is given.
            [SOL_SOCKET, SO_SNDBUF | SO_RCVBUF] => set_option(fd, level, name, &[value[0] / 2]),
            _ => set_option(fd, level, name, value),
        }
    }
}
