//! Works out whose the other end of a socket is.

use super::descriptors::{Descriptors, EndpointId};
use super::kind::{Kind, Protocol, Socket};
use crate::heap::{Map, key};
use crate::sys::kernel;
use crate::sys::net::{self, Address};
use libc::{SO_RCVLOWAT, SO_RCVTIMEO, SO_SNDTIMEO, SOL_SOCKET};
use std::ffi::CStr;
use std::net::{Ipv4Addr, Ipv6Addr};

#[derive(Default)]
pub(super) struct Sockets {
    /// By address: one of the listeners or datagram sockets there, and how many share it.
    bound: Map<(EndpointId, u32)>,
    /// TCP sockets that have not met their other end, by both addresses. `None` stands for one that
    /// was closed before its listener accepted it.
    unpaired: Map<Option<EndpointId>>,
}

impl Sockets {
    pub fn is_bound(&self, key: u64) -> bool {
        self.bound.get(key).is_some()
    }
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

pub(super) fn is_loopback(host: Ipv6Addr) -> bool {
    let host = host.to_canonical();
    host.is_loopback() || host.is_unspecified()
}

fn is_own_process(fd: i32) -> bool {
    net::option::<3>(fd, libc::SOL_SOCKET, libc::SO_PEERCRED)[0] == kernel::process_id()
}

/// The socket's timeouts, as the kernel has rounded them.
fn real_timeouts(fd: i32) -> [u64; 2] {
    [SO_RCVTIMEO, SO_SNDTIMEO].map(|name| {
        let [low, high, micros, _] = net::option(fd, SOL_SOCKET, name);
        Socket::span([i64::from(high) << 32 | i64::from(low as u32), micros.into()])
    })
}

fn real_low_water(fd: i32) -> u32 {
    net::option::<1>(fd, SOL_SOCKET, SO_RCVLOWAT)[0].max(1) as u32
}

impl Descriptors {
    #[inline(always)]
    pub fn socket_of(&self, id: EndpointId) -> Option<&Socket> {
        if let Kind::Socket(socket) = &self.endpoints[id].kind { Some(socket) } else { None }
    }

    /// The endpoint must be a socket.
    #[inline(always)]
    pub(super) fn socket(&mut self, id: EndpointId) -> &mut Socket {
        let Kind::Socket(socket) = &mut self.endpoints[id].kind else {
            unreachable!("not a socket")
        };
        socket
    }

    /// Adds a socket that was made before the bubble, or out of its sight.
    pub(super) fn add_unknown_socket(&mut self, fd: i32, has_children: bool) -> EndpointId {
        let option = |name| net::option::<1>(fd, SOL_SOCKET, name)[0];
        let mut socket =
            Socket::new(option(libc::SO_DOMAIN), option(libc::SO_TYPE), option(libc::SO_PROTOCOL));
        (socket.timeouts, socket.low_water) = (real_timeouts(fd), real_low_water(fd));
        socket.has_options = true;
        let id = self.add(fd, Kind::Socket(socket));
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
        } else if !socket.is_stream && option(libc::SO_ACCEPTCONN) == 0 {
            // It may have asked anybody.
            self.set_outside(id, true);
        }
        self.expect_unseen_datagrams(id);
        id
    }

    /// Called once a socket may have an address that others can reach it at.
    pub(super) fn note_bound(&mut self, id: EndpointId) {
        if self.socket(id).bound.is_some() {
            return;
        }
        let (fd, protocol) = (self.endpoints[id].fd, self.socket(id).protocol);
        if let Some(key) = Address::local(fd).and_then(|address| address_key(protocol, &address)) {
            let others = self.sockets.bound.get(key).map_or(0, |(_, count)| count);
            self.sockets.bound.insert(key, (id, others + 1));
            self.socket(id).bound = Some(key);
            if matches!(protocol, Protocol::Tcp | Protocol::Udp) {
                self.prepare_fence();
            }
        }
    }

    /// The bubble's socket at `address`, as reached from `source`.
    pub(super) fn bound_at(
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

    /// Called when a socket has started to connect to `address`, or is found connected to it.
    pub(super) fn note_connection(&mut self, id: EndpointId, address: &Address) {
        self.socket(id).has_dialled = true;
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
            return self.note_default_destination(id, address);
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

    /// Adds a connection that `listener` has just accepted.
    pub fn add_accepted(&mut self, fd: i32, listener: EndpointId) {
        let parent = *self.socket(listener);
        let mut socket = Socket::of(parent.protocol, parent.is_stream);
        // TCP copies the options that the listener had at the handshake, and Unix copies none.
        if parent.has_options {
            socket.has_options = true;
            let (own, parents) = (real_timeouts(fd), real_timeouts(self.endpoints[listener].fd));
            let exact = |i: usize| if own[i] == parents[i] { parent.timeouts[i] } else { own[i] };
            (socket.timeouts, socket.low_water) = ([0, 1].map(exact), real_low_water(fd));
        }
        let id = self.add(fd, Kind::Socket(socket));
        match socket.protocol {
            Protocol::Unix => self.set_outside(id, !is_own_process(fd)),
            Protocol::Tcp => {
                Address::peer(fd).iter().for_each(|peer| self.note_connection(id, peer))
            }
            _ => {}
        }
        if self.endpoints[id].is_outside {
            self.note_answer(listener);
        }
        self.admit_held(listener, 1);
    }

    pub(super) fn remove_socket(&mut self, id: EndpointId) {
        let socket = *self.socket(id);
        self.traffic.forget_socket(id, socket.unsettled.is_some());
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
        self.traffic.fence.is_needed |= self.traffic.fence.fd.is_some();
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
            self.traffic.note_closed_listener(id);
        }
    }
}
