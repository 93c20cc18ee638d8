//! The name of a program's end of a connection.
//!
//! That Unix socket is bound to an abstract name that says what it stands for. So any process can
//! recognise one that it has inherited, and give its addresses, without asking anybody.

use crate::heap::key;
use crate::model::net::{Addr, EndId};
use crate::sys::net::Address;

const PREFIX: &[u8] = b"synctest-tcp:";
const BYTES: usize = 54;
/// Each character has six bits, so that the name is printable in `/proc/net/unix`.
const CHARACTERS: usize = BYTES / 3 * 4;

/// Names an end for as long as it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Token {
    pub end: EndId,
    pub serial: u32,
}

#[derive(Clone, Copy)]
pub struct Name {
    /// Stands for the bubble, and does not give its secret away.
    bubble: u64,
    pub token: Token,
    pub is_v6: bool,
    pub local: Addr,
    pub peer: Addr,
}

impl Name {
    pub(super) fn new(secret: u64, token: Token, is_v6: bool, [local, peer]: [Addr; 2]) -> Self {
        Self { bubble: key(secret), token, is_v6, local, peer }
    }

    pub fn is_of(&self, secret: u64) -> bool {
        self.bubble == key(secret)
    }

    pub(super) fn address(&self) -> Address {
        let mut bytes = [0; BYTES];
        bytes[..8].copy_from_slice(&self.bubble.to_be_bytes());
        bytes[8..12].copy_from_slice(&self.token.end.to_be_bytes());
        bytes[12..16].copy_from_slice(&self.token.serial.to_be_bytes());
        for (at, address) in [(16, self.local), (34, self.peer)] {
            bytes[at..at + 16].copy_from_slice(&address.ip.octets());
            bytes[at + 16..at + 18].copy_from_slice(&address.port.to_be_bytes());
        }
        bytes[52] = self.is_v6.into();
        let mut text = [0; PREFIX.len() + CHARACTERS];
        text[..PREFIX.len()].copy_from_slice(PREFIX);
        for (three, four) in bytes.chunks(3).zip(text[PREFIX.len()..].chunks_mut(4)) {
            let bits = u32::from_be_bytes([0, three[0], three[1], three[2]]);
            four.copy_from_slice(&[18, 12, 6, 0].map(|shift| b'0' + (bits >> shift & 63) as u8));
        }
        Address::abstract_name(&text)
    }

    /// `None` unless `fd` is a program's end of a connection, of any bubble.
    pub fn of(fd: i32) -> Option<Self> {
        let address = Address::local(fd).filter(|address| address.family() == libc::AF_UNIX)?;
        let text = address.unix_name().strip_prefix(b"\0")?.strip_prefix(PREFIX)?;
        let mut bytes = [0; BYTES];
        for (three, four) in bytes.chunks_mut(3).zip(text.first_chunk::<CHARACTERS>()?.chunks(4)) {
            let bits = four.iter().fold(0, |bits, &c| bits << 6 | u32::from(c.wrapping_sub(b'0')));
            three.copy_from_slice(&bits.to_be_bytes()[1..]);
        }
        let word = |at: usize| bytes[at..].first_chunk().copied().map(u32::from_be_bytes);
        let addr = |at: usize| {
            let port = u16::from_be_bytes([bytes[at + 16], bytes[at + 17]]);
            Some(Addr { ip: (*bytes[at..].first_chunk::<16>()?).into(), port })
        };
        Some(Self {
            bubble: u64::from_be_bytes(*bytes.first_chunk()?),
            token: Token { end: word(8)?, serial: word(12)? },
            is_v6: bytes[52] != 0,
            local: addr(16)?,
            peer: addr(34)?,
        })
    }

    /// What `getpeername`, or else `getsockname`, is to give.
    pub fn shown(&self, is_peer: bool) -> Address {
        Address::of(if is_peer { self.peer } else { self.local }, self.is_v6)
    }
}
