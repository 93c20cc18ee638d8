//! Works out whose the other end of a socket is.

use super::descriptors::{Descriptors, EndpointId, Kind};
use super::traffic::CLOSED;
use crate::heap::{Map, key};
use crate::model::{NEVER, Stamp};
use crate::sys::arch::syscall;
use crate::sys::kernel::{self, raw};
use crate::sys::net::{self, Address};
use std::ffi::CStr;
use std::net::{Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
    Unix,
    Other,
}

#[derive(Clone, Copy)]
pub struct Socket {
    pub protocol: Protocol,
    pub is_stream: bool,
    /// Whether it came from `socketpair`.
    pub is_pair: bool,
    /// For receiving and for sending, exactly as set: the kernel rounds them to its ticks.
    pub timeouts: [u64; 2],
    /// The program's `TCP_NODELAY`, while the bubble has turned the option on out of its sight.
    pub no_delay: Option<bool>,
    /// Its keys in [`Sockets`].
    pub bound: Option<u64>,
    connection: Option<u64>,
    /// The bubble's listener that it connects to, until that accepts it.
    pub listener: Option<EndpointId>,
    /// Whether the bubble has closed its other end.
    pub is_abandoned: bool,
    /// Since when something that it sent may have been on its way. Zero until that is looked at.
    pub unsettled: Option<u64>,
    /// Whether it has data that waits for its peer to read.
    pub is_stalled: bool,
    /// Whether the program has shut it down, after which a blocking receive gives nothing at once.
    pub is_shut: bool,
}

impl Socket {
    pub fn new(family: i32, kind: i32, protocol: i32) -> Self {
        let kind = kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC);
        let protocol = match (family, kind, protocol) {
            (libc::AF_UNIX, ..) => Protocol::Unix,
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => {
                Protocol::Tcp
            }
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => {
                Protocol::Udp
            }
            _ => Protocol::Other,
        };
        Self {
            protocol,
            is_stream: kind == libc::SOCK_STREAM,
            is_pair: false,
            timeouts: [NEVER; 2],
            no_delay: None,
            bound: None,
            connection: None,
            listener: None,
            is_abandoned: false,
            unsettled: None,
            is_stalled: false,
            is_shut: false,
        }
    }

    /// A `timeval` of zero means no timeout.
    pub fn timeout(seconds: i64, micros: i64) -> u64 {
        if (seconds, micros) == (0, 0) {
            NEVER
        } else {
            Stamp { seconds, nanos: micros * 1000 }.span()
        }
    }
}

#[derive(Default)]
pub struct Sockets {
    /// By address: one of the listeners or datagram sockets there, and how many share it.
    bound: Map<(EndpointId, u32)>,
    /// TCP sockets that have not met their other end, by both addresses. `None` stands for one that
    /// was closed before its listener accepted it.
    unpaired: Map<Option<EndpointId>>,
}

fn address_key(protocol: Protocol, address: &Address) -> Option<u64> {
    match address.internet() {
        Some((host, port)) => (port != 0).then(|| key((protocol, host, port))),
        None => match address.unix_name() {
            [] => None,
            name @ [0, ..] => Some(key(name)),
            // A path has many spellings.
            path => {
                let mut terminated = [0; 128];
                terminated[..path.len()].copy_from_slice(path);
                let status =
                    kernel::stat(libc::AT_FDCWD, CStr::from_bytes_until_nul(&terminated).ok()?)?;
                Some(key((status.st_dev, status.st_ino)))
            }
        },
    }
}

fn is_loopback(host: Ipv6Addr) -> bool {
    let host = host.to_canonical();
    host.is_loopback() || host.is_unspecified()
}

fn is_own_process(fd: i32) -> bool {
    net::option::<3>(fd, libc::SOL_SOCKET, libc::SO_PEERCRED)[0] == kernel::process_id()
}

/// Whether no process has a UDP socket at this loopback address.
fn is_vacant(address: &Address) -> bool {
    // SAFETY: the address is whole, and the socket is closed again.
    unsafe {
        let fd = raw!(SYS_socket, address.family(), libc::SOCK_DGRAM | libc::SOCK_CLOEXEC) as i32;
        let is_vacant = syscall(libc::SYS_bind, &address.args(fd)) == 0;
        kernel::close(fd);
        is_vacant
    }
}

impl Descriptors {
    /// The endpoint must be a socket.
    #[inline(always)]
    pub fn socket(&mut self, id: EndpointId) -> &mut Socket {
        let Kind::Socket(socket) = &mut self.endpoints[id].kind else {
            unreachable!("not a socket")
        };
        socket
    }

    pub fn add_socket(&mut self, fd: i32, socket: Socket) -> EndpointId {
        let id = self.add(fd, Kind::Socket(socket));
        self.set_outside(id, socket.protocol == Protocol::Other);
        id
    }

    /// Adds a socket that was made before the bubble, or out of its sight.
    pub(super) fn add_unknown_socket(&mut self, fd: i32, has_children: bool) -> EndpointId {
        let option = |name| net::option::<1>(fd, libc::SOL_SOCKET, name)[0];
        let mut socket =
            Socket::new(option(libc::SO_DOMAIN), option(libc::SO_TYPE), option(libc::SO_PROTOCOL));
        socket.timeouts = [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO].map(|name| {
            let [low, high, micros, _] = net::option(fd, libc::SOL_SOCKET, name);
            Socket::timeout(i64::from(high) << 32 | i64::from(low as u32), micros.into())
        });
        let id = self.add_socket(fd, socket);
        if option(libc::SO_ACCEPTCONN) != 0 || option(libc::SO_TYPE) == libc::SOCK_DGRAM {
            self.note_bound(id);
        }
        if let Some(peer) = Address::peer(fd) {
            let is_unnamed = |address: Option<Address>| {
                address.is_some_and(|address| address.unix_name().is_empty())
            };
            // A pair that this process made, such as a runtime's signal pipe.
            let is_own_pair = socket.protocol == Protocol::Unix
                && is_unnamed(Some(peer))
                && is_unnamed(Address::local(fd))
                && is_own_process(fd)
                && !has_children;
            self.socket(id).is_pair = is_own_pair;
            if !is_own_pair {
                self.note_connection(id, &peer);
            }
        }
        id
    }

    /// Called once a socket may have an address that others can reach it at.
    pub fn note_bound(&mut self, id: EndpointId) {
        if self.socket(id).bound.is_some() {
            return;
        }
        let (fd, protocol) = (self.endpoints[id].fd, self.socket(id).protocol);
        if let Some(key) = Address::local(fd).and_then(|address| address_key(protocol, &address)) {
            let others = self.sockets.bound.get(key).map_or(0, |(_, count)| count);
            self.sockets.bound.insert(key, (id, others + 1));
            self.socket(id).bound = Some(key);
        }
    }

    /// The bubble's socket at `address`, as reached from `source`.
    fn bound_at(
        &self,
        protocol: Protocol,
        address: &Address,
        source: Option<Ipv6Addr>,
    ) -> Option<EndpointId> {
        let exact = self.sockets.bound.get(address_key(protocol, address)?);
        let found = exact.or_else(|| {
            let (host, port) = address
                .internet()
                .filter(|&(host, _)| is_loopback(host) || Some(host) == source)?;
            let any = host.to_ipv4_mapped().map(|_| Ipv4Addr::UNSPECIFIED.to_ipv6_mapped());
            let hosts = any.into_iter().chain([Ipv6Addr::UNSPECIFIED]);
            hosts.filter_map(|host| self.sockets.bound.get(key((protocol, host, port)))).next()
        });
        found.map(|(id, _)| id)
    }

    pub fn is_own_address(&self, protocol: Protocol, address: &Address) -> bool {
        self.bound_at(protocol, address, None).is_some()
    }

    /// Called when a socket has sent a datagram to `address`.
    pub fn note_destination(&mut self, id: EndpointId, address: &Address) {
        let socket = *self.socket(id);
        self.note_bound(id);
        let is_unanswered = || {
            socket.protocol == Protocol::Udp
                && address.internet().is_some_and(|(host, _)| is_loopback(host))
                && is_vacant(address)
        };
        if !self.is_own_address(socket.protocol, address) && !is_unanswered() {
            self.set_outside(id, true);
        }
    }

    /// Called when a socket has started to connect to `address`, or is found connected to it.
    pub fn note_connection(&mut self, id: EndpointId, address: &Address) {
        let (fd, socket) = (self.endpoints[id].fd, *self.socket(id));
        if socket.protocol == Protocol::Unix
            && net::option::<3>(fd, libc::SOL_SOCKET, libc::SO_PEERCRED)[0] != 0
        {
            return self.set_outside(
                id,
                !(is_own_process(fd) && self.is_own_address(Protocol::Unix, address)),
            );
        }
        let (Protocol::Tcp, Some(local), Some(mut remote)) = (
            socket.protocol,
            Address::local(fd).and_then(|local| local.internet()),
            address.internet(),
        ) else {
            return self.note_destination(id, address);
        };
        if remote.0.to_canonical().is_unspecified() {
            remote.0 = local.0;
        }
        if let Some(old) = self.socket(id).connection.take() {
            self.sockets.unpaired.remove(old);
        }
        match self.sockets.unpaired.remove(key((remote, local))) {
            Some(Some(peer)) => {
                (self.socket(peer).connection, self.socket(peer).listener) = (None, None);
                self.pair(id, peer);
                self.hasten(peer);
            }
            Some(None) => self.socket(id).is_abandoned = true,
            None => {
                let listener = self.bound_at(Protocol::Tcp, address, Some(local.0));
                let connection = key((local, remote));
                (self.socket(id).connection, self.socket(id).listener) =
                    (Some(connection), listener);
                self.sockets.unpaired.insert(connection, Some(id));
                self.set_outside(id, listener.is_none());
                if listener.is_none() {
                    return;
                }
            }
        }
        self.hasten(id);
    }

    pub fn add_accepted(&mut self, fd: i32, listener: EndpointId) -> EndpointId {
        let socket = Socket { bound: None, ..*self.socket(listener) };
        let id = self.add_socket(fd, socket);
        match socket.protocol {
            Protocol::Unix => self.set_outside(id, !is_own_process(fd)),
            _ => Address::peer(fd).into_iter().for_each(|peer| self.note_connection(id, &peer)),
        }
        self.admit_held(listener, 1);
        id
    }

    pub(super) fn remove_socket(&mut self, id: EndpointId) {
        let socket = *self.socket(id);
        self.traffic.forget(id, socket.unsettled.is_some());
        if let Some(key) = socket.bound
            && let Some((_, count @ 2..)) = self.sockets.bound.remove(key)
            && let Some((heir, _)) = self.endpoints.iter().find(|&(other, endpoint)| {
                other != id
                    && matches!(endpoint.kind, Kind::Socket(socket) if socket.bound == Some(key))
            })
        {
            self.sockets.bound.insert(key, (heir, count - 1));
        }
        match socket.connection {
            Some(key) if socket.listener.is_some() => self.sockets.unpaired.insert(key, None),
            Some(key) => _ = self.sockets.unpaired.remove(key),
            None => {}
        }
        if socket.protocol != Protocol::Tcp {
            return;
        }
        self.traffic.needs_fence = true;
        if let Some(peer) = self.endpoints[id].peer.filter(|_| !self.may_live_on(id)) {
            self.socket(peer).is_abandoned = true;
            self.unsettle(peer);
        }
        if socket.bound.is_some() {
            for &client in self.endpoints.indices().iter() {
                if matches!(self.endpoints[client].kind, Kind::Socket(other) if other.listener == Some(id))
                {
                    self.socket(client).listener = None;
                    self.unsettle(client);
                }
            }
            self.traffic
                .held
                .iter_mut()
                .filter(|held| held.listener == id)
                .for_each(|held| held.listener = CLOSED);
        }
    }
}
