//! Socket options: getsockopt(2), socket(7), tcp(7).
//!
//! For one of the bubble's own connections, a spare TCP socket checks and rounds each value, and has
//! the defaults. The relay keeps the values.

use super::super::args::{Array, Room};
use super::{ports, status, tell};
use crate::calls::Reply;
use crate::calls::Stop::{Failed, Forward};
use crate::engine::Handle;
use crate::engine::io::{Direction, EndpointId};
use crate::engine::net::{Request, Status, Taking, Token};
use crate::model::net::Phase;
use crate::sys::net::{self, Owned, state};
use libc::{SO_RCVTIMEO, SO_SNDTIMEO, SOL_SOCKET};

/// From `asm-generic/socket.h`. On a 64-bit machine they take the same `timeval` as the old names.
const SO_RCVTIMEO_NEW: i32 = 66;
const SO_SNDTIMEO_NEW: i32 = 67;

/// Whether a Unix socket treats the option as a TCP socket would.
fn is_common(option: [i32; 2]) -> bool {
    let differs = matches!(option[1], libc::SO_DOMAIN | libc::SO_PROTOCOL | libc::SO_PEERCRED);
    option[0] == SOL_SOCKET && !differs && net::kept_at(option).is_none()
}

fn spare_socket(handle: &mut Handle, id: EndpointId) -> Result<Owned, crate::calls::Stop> {
    let spare = Owned::internet(handle.descriptors().socket(id).is_v6, libc::SOCK_STREAM);
    if spare.0 < 0 { Err(Failed(libc::ENOBUFS)) } else { Ok(spare) }
}

pub fn set(
    handle: &mut Handle,
    id: EndpointId,
    option: [i32; 2],
    value: Array<i32>,
    call: impl Fn(i32) -> Reply,
) -> Reply {
    match handle.descriptors().connection(id) {
        Some(connection) if !is_common(option) => {
            let spare = spare_socket(handle, id)?;
            call(spare.0)?;
            let token = connection.token;
            if let Some(place) = net::kept_at(option)
                && let Some(mut options) = status(handle, token, Taking::Nothing).options
            {
                net::read_kept(spare.0, &mut options, place);
                let fd = handle.descriptors().real(id);
                tell(handle, &Request::Configure { token, options }, fd)?;
            }
        }
        _ => _ = call(handle.descriptors().real(id))?,
    }
    // The kernel refuses a value that is too short for its option.
    let word = |index| value.get(index).unwrap_or(0);
    let time = || [0, 2].map(|low| i64::from(word(low + 1)) << 32 | i64::from(word(low) as u32));
    let mut descriptors = handle.descriptors();
    match option {
        [SOL_SOCKET, SO_RCVTIMEO | SO_RCVTIMEO_NEW] => {
            descriptors.set_timeout(id, Direction::In, time())
        }
        [SOL_SOCKET, SO_SNDTIMEO | SO_SNDTIMEO_NEW] => {
            descriptors.set_timeout(id, Direction::Out, time())
        }
        [SOL_SOCKET, libc::SO_RCVLOWAT] => descriptors.set_low_water(id, word(0)),
        _ => descriptors.note_option(id),
    }
    let socket = descriptors.socket(id);
    if socket.is_stream && socket.inode != 0 {
        ports::update_listener(handle, id, None)
    } else {
        Ok(0)
    }
}

pub fn get(
    handle: &mut Handle,
    id: EndpointId,
    option: [i32; 2],
    room: Room,
    call: impl Fn(i32) -> Reply,
) -> Reply {
    let token = handle.descriptors().connection(id).ok_or(Forward)?.token;
    if option == [SOL_SOCKET, libc::SO_ERROR] {
        return room.put_words(&[take_error(handle, id, token, Taking::Error)]);
    }
    if is_common(option) {
        return call(handle.descriptors().real(id));
    }
    let (status, spare) = (status(handle, token, Taking::Nothing), spare_socket(handle, id)?);
    if option == [libc::IPPROTO_TCP, libc::TCP_INFO] {
        call(spare.0)?;
        room.overwrite(&[tcp_state(&status)]);
        return Ok(0);
    }
    let is_size = matches!(option, [SOL_SOCKET, libc::SO_SNDBUF | libc::SO_RCVBUF]);
    match (net::kept_at(option), status.options) {
        (Some(place), Some(options)) if !is_size || options.values[place.start] != 0 => {
            // The spare socket has the error for an option of the wrong family.
            call(spare.0)?;
            room.put_words(&options.values[place])
        }
        _ => call(spare.0),
    }
}

/// The connection's error number, or zero. It is given once.
pub fn take_error(handle: &mut Handle, id: EndpointId, token: Token, taking: Taking) -> i32 {
    let error = status(handle, token, taking).error;
    if error != 0 {
        // That ends the Unix socket's `POLLERR`.
        net::option::<1>(handle.descriptors().real(id), SOL_SOCKET, libc::SO_ERROR);
    }
    error
}

fn tcp_state(status: &Status) -> u8 {
    match (status.phase, status.is_finished, status.has_end_of_stream) {
        (Phase::Dialling, ..) => state::SYN_SENT,
        (Phase::Gone, ..) | (_, true, true) => state::CLOSE,
        (_, true, false) => state::FIN_WAIT2,
        (_, false, true) => state::CLOSE_WAIT,
        _ => state::ESTABLISHED,
    }
}
