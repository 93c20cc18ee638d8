//! The real sockets behind the model's bindings, and how the relay learns that one has been closed.
//!
//! A socket of the test's own host is really bound where the program asked. One of any other host is
//! bound to a spare port of the kernel's, and only the model has the address that it shows.

use super::Relay;
use super::kept::Slot;
use super::requests::Bind;
use crate::event::HOME;
use crate::heap::{List, Map};
use crate::model::net::{Addr, Binding, BindingId, Fault, Transport};
use crate::sys::{io, kernel};

#[derive(Clone, Copy)]
pub(super) struct Bound {
    inode: u64,
    /// Where the kernel takes packets for it.
    real: Addr,
    /// Whether it may be closed with no word to the relay.
    is_shared: bool,
    /// Whether it has been sent to something outside.
    pub is_given_away: bool,
    /// The stand-in that a UDP socket is really connected to.
    pub stand_in: Option<u32>,
    /// Whether the next empty datagram from there stands for a refusal.
    pub is_refused: bool,
}

pub(super) struct Bindings {
    /// By [`BindingId`].
    all: List<Option<Bound>>,
    by_inode: Map<BindingId>,
    /// The UDP sockets of hosts, by their real ports.
    by_real_port: Map<BindingId>,
    shared: u32,
    /// An epoll instance that has every socket. The kernel takes one out when its last descriptor is
    /// closed, in any process and by any means.
    roll: Slot,
}

crate::heap::pack_fields!(Bindings { all, by_inode, by_real_port, shared, roll });

fn port_key(real: Addr) -> u64 {
    u64::from(real.port) << 1 | u64::from(real.is_v4())
}

impl Bindings {
    pub fn new(roll: Slot) -> Self {
        let (by_inode, by_real_port) = Default::default();
        Self { all: List::new(), by_inode, by_real_port, shared: 0, roll }
    }

    pub fn find(&self, inode: u64) -> Option<BindingId> {
        self.by_inode.get(inode)
    }

    pub fn get(&mut self, id: BindingId) -> &mut Bound {
        self.all[id].as_mut().expect("the binding is in use")
    }

    pub fn real(&mut self, id: BindingId) -> Addr {
        self.get(id).real
    }

    pub fn at_real(&self, real: Addr) -> Option<BindingId> {
        self.by_real_port.get(port_key(real))
    }

    pub fn ids(&self) -> impl Iterator<Item = BindingId> {
        (0..self.all.len()).filter(|&id| self.all[id].is_some())
    }

    pub fn stand_ins(&self) -> impl Iterator<Item = u32> {
        self.all.iter().filter_map(|bound| bound.as_ref()?.stand_in)
    }

    #[inline(always)]
    pub fn has_shared(&self) -> bool {
        self.shared != 0
    }

    fn share(&mut self, id: BindingId) {
        self.shared += u32::from(!std::mem::replace(&mut self.get(id).is_shared, true));
    }

    pub fn share_all(&mut self) {
        self.ids().collect::<List<_>>().iter().for_each(|&id| self.share(id));
    }

    pub fn forget(&mut self, id: BindingId) {
        let Some(bound) = self.all[id].take() else { return };
        self.by_inode.remove(bound.inode);
        if self.at_real(bound.real) == Some(id) {
            self.by_real_port.remove(port_key(bound.real));
        }
        self.shared -= u32::from(bound.is_shared);
    }
}

impl Relay {
    /// `fd` is the socket, which is really bound. Gives the address that it is to show.
    pub(super) fn bind(&mut self, bind: &Bind, fd: i32, is_shared: bool) -> Result<Addr, Fault> {
        self.sweep();
        let mut binding = Binding::new(bind.host, bind.transport, bind.address);
        binding.is_v6_only = bind.is_v6_only;
        (binding.reuses_address, binding.reuses_port) = (bind.reuses_address, bind.reuses_port);
        let id = self.network.bind(binding)?;
        let real = match bind.real.is_wildcard() {
            true => Addr::loopback(!bind.is_v6_only, bind.real.port),
            false => bind.real,
        };
        let all = &mut self.bindings;
        while all.all.len() <= id {
            all.all.push(None);
        }
        let inode = bind.inode;
        all.all[id] = Some(Bound {
            inode,
            real,
            is_shared: false,
            is_given_away: false,
            stand_in: None,
            is_refused: false,
        });
        all.by_inode.insert(inode, id);
        if bind.host != HOME && bind.transport == Transport::Udp {
            all.by_real_port.insert(port_key(real), id);
        }
        if is_shared || self.is_exposed {
            all.share(id);
        }
        let event = libc::epoll_event { events: 0, u64: inode };
        if io::control_epoll(self.kept.fd(all.roll), libc::EPOLL_CTL_ADD, fd, event).is_err() {
            self.unbind(id);
            return Err(Fault::AddressInUse);
        }
        Ok(self.network.binding(id).address)
    }

    pub(super) fn unbind(&mut self, id: BindingId) {
        // A notice may name the binding.
        self.serve_notices();
        self.network.unbind(id);
        self.bindings.forget(id);
    }

    /// This process is closing its last descriptor of a socket.
    pub fn note_unbound(&mut self, inode: u64, may_live_on: bool) {
        match self.bindings.find(inode) {
            Some(id) if may_live_on => self.bindings.share(id),
            Some(_) => self.closed_bindings.push(inode),
            None => {}
        }
    }

    /// Forgets the sockets that have been closed out of sight. If `/proc` cannot tell, they stay.
    pub(super) fn sweep(&mut self) {
        if !self.bindings.has_shared() {
            return;
        }
        let (roll, mut open) = (self.kept.fd(self.bindings.roll), Map::default());
        // A line of proc_pid_fdinfo(5) has under 128 bytes.
        let mut buffer = List::zeroed(128 * (self.bindings.all.len() + 8));
        let text = loop {
            let size = buffer.len();
            if kernel::read_proc(format_args!("thread-self/fdinfo/{roll}"), &mut buffer).len()
                < size as usize
            {
                break str::from_utf8(&buffer).unwrap_or("").trim_end_matches('\0');
            }
            buffer = List::zeroed(4 * size);
        };
        let data = |line: &str| {
            u64::from_str_radix(line.split_once("data:")?.1.split_whitespace().next()?, 16).ok()
        };
        text.lines().filter_map(data).for_each(|inode| open.insert(inode, ()));
        let is_closed =
            |bound: Bound| bound.is_shared && !text.is_empty() && open.get(bound.inode).is_none();
        let all = &self.bindings;
        let closed: List<BindingId> =
            all.ids().filter(|&id| all.all[id].is_some_and(is_closed)).collect();
        if !closed.is_empty() {
            // The last datagrams of those sockets need their senders.
            self.take_all_datagrams();
        }
        for &id in closed.iter() {
            self.network.unbind(id);
            self.bindings.forget(id);
        }
    }
}
