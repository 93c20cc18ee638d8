//! Internet addresses.

use crate::event::{HostNumber, host_at};
use std::net::{Ipv4Addr, Ipv6Addr};

pub const ANY_V4: Ipv6Addr = Ipv4Addr::UNSPECIFIED.to_ipv6_mapped();

/// An address and a port, with IPv4 addresses mapped into IPv6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Addr {
    pub ip: Ipv6Addr,
    pub port: u16,
}

impl Addr {
    pub const NONE: Self = Self { ip: Ipv6Addr::UNSPECIFIED, port: 0 };

    pub fn loopback(is_v4: bool, port: u16) -> Self {
        let ip = if is_v4 { Ipv4Addr::LOCALHOST.to_ipv6_mapped() } else { Ipv6Addr::LOCALHOST };
        Self { ip, port }
    }

    pub fn wildcard(is_v4: bool) -> Self {
        if is_v4 { Self { ip: ANY_V4, port: 0 } } else { Self::NONE }
    }

    pub fn is_v4(self) -> bool {
        self.ip.to_ipv4_mapped().is_some()
    }

    pub fn is_wildcard(self) -> bool {
        self.ip == ANY_V4 || self.ip == Ipv6Addr::UNSPECIFIED
    }

    pub fn is_loopback(self) -> bool {
        self.ip.to_canonical().is_loopback()
    }

    /// As a destination, a wildcard stands for the loopback address.
    pub fn as_destination(self) -> Self {
        if self.is_wildcard() { Self::loopback(self.is_v4(), self.port) } else { self }
    }

    /// The host that has this address, if there are that many.
    pub fn host(self) -> Option<HostNumber> {
        host_at(self.ip)
    }
}
