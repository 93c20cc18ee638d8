//! Works out whose the other end of a socket is.

use super::descriptors::{Descriptors, EndpointId};
use super::files::Inode;
use super::kind::{Kind, Protocol, Socket};
use crate::engine::tree::Page;
use crate::heap::{Map, key};
use crate::model::net::Options;
use crate::sys::kernel;
use crate::sys::net::{self, Address};
use libc::{SO_RCVLOWAT, SO_RCVTIMEO, SO_SNDTIMEO, SOL_SOCKET};
use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

#[derive(Default)]
pub(super) struct Sockets {
    /// The names of the bubble's Unix listeners and datagram sockets, and how many have each.
    bound: Map<u32>,
    /// The real TCP connections, by their own address and their peer's.
    pub twins: Map<EndpointId>,
    /// The options of a new TCP socket, for IPv4 and for IPv6.
    pub default_options: [Option<Options>; 2],
}

fn name_key(address: &Address) -> Option<u64> {
    match address.unix_name() {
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
    }
}

fn places_for(page: &Page, key: u64) -> impl Iterator<Item = &AtomicU64> {
    (0..64).map(move |step| &page.names[(key as usize).wrapping_add(step) % page.names.len()])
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
    pub fn socket(&mut self, id: EndpointId) -> &mut Socket {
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
        socket.is_found = matches!(socket.protocol, Protocol::Tcp | Protocol::Udp);
        if let Some(id) = self.add_known_connection(fd, socket) {
            return id;
        }
        let id = self.add(fd, Kind::Socket(socket));
        self.endpoints[id].found_as = kernel::stat(fd, c"").map(|status| Inode::of(&status));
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

    /// Called once a Unix socket may have a name that others can reach it at.
    pub(super) fn note_bound(&mut self, id: EndpointId) {
        let (fd, socket) = (self.endpoints[id].fd, self.socket(id));
        if socket.protocol == Protocol::Unix
            && socket.bound.is_none()
            && let Some(key) = Address::local(fd).and_then(|address| name_key(&address))
        {
            socket.bound = Some(key);
            self.sockets.bound.insert(key, self.sockets.bound.get(key).unwrap_or(0) + 1);
            self.share_name(id);
        }
    }

    /// Lets the other processes of the tree know that a datagram socket's name is the bubble's.
    pub(super) fn share_name(&self, id: EndpointId) {
        let own =
            self.socket_of(id).filter(|socket| !socket.is_stream).and_then(|socket| socket.bound);
        if let (Some(key), Some(page), None) = (own, self.contact.page, self.endpoints[id].found_as)
        {
            let claim = |word: &AtomicU64| word.compare_exchange(0, key, SeqCst, SeqCst);
            // A name that finds no room is outside for the others.
            places_for(page, key).any(|word| claim(word).is_ok() || claim(word) == Err(key));
        }
    }

    /// Whether one of the bubble's Unix sockets has this name.
    pub fn is_own_address(&self, protocol: Protocol, address: &Address) -> bool {
        let Some(key) = (protocol == Protocol::Unix).then(|| name_key(address)).flatten() else {
            return false;
        };
        let is_shared = |page| places_for(page, key).any(|word| word.load(SeqCst) == key);
        self.sockets.bound.get(key).is_some() || self.contact.page.is_some_and(is_shared)
    }

    /// Called when a socket has started a real connect to `address`, or is found connected to it.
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
        match socket.protocol {
            Protocol::Tcp => self.note_real_connection(id, address),
            protocol => {
                self.note_default_destination(id, address, self.is_own_address(protocol, address))
            }
        }
    }

    /// Adds a connection that `listener` has just accepted.
    pub fn add_accepted(&mut self, fd: i32, listener: EndpointId) -> EndpointId {
        let parent = *self.socket(listener);
        let mut socket = Socket::of(parent.protocol, parent.is_stream);
        socket.is_v6 = parent.is_v6;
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
        id
    }

    pub(super) fn remove_socket(&mut self, id: EndpointId, is_open: bool) {
        self.close_socket(id, is_open);
        self.traffic.forget_stream(id);
        if let Some(key) = self.socket(id).bound
            && let Some(count @ 2..) = self.sockets.bound.remove(key)
        {
            self.sockets.bound.insert(key, count - 1);
        }
    }
}
