//! What a call on a socket asks of the relay, from any process, and the answers.

use super::Relay;
use super::name::Token;
use crate::event::{HOME, HostNumber, LONGEST_NAME};
use crate::model::net::{Addr, Binding, BindingId, EndId, Fault, Options, Phase, Transport};
use crate::sys::io;
use crate::sys::net::{self, Address, Owned};

/// Bound sockets are named by their inodes.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Request {
    /// The socket comes with it.
    Bind(Bind),
    Find {
        inode: u64,
    },
    /// With no backlog, only the options change. With one, the socket comes with it and the relay makes
    /// the real call, so that no client can connect before the model has the listener.
    Listen {
        inode: u64,
        backlog: Option<i32>,
        options: Options,
    },
    StopListening {
        inode: u64,
    },
    /// The socket comes with it.
    Dial(Dial),
    /// A listener has accepted a real connection from `peer`.
    Claim {
        peer: Addr,
        port: u16,
        is_v6: bool,
    },
    Status {
        token: Token,
        taking: Taking,
    },
    Configure {
        token: Token,
        options: Options,
    },
    /// The socket comes with it, and is to show all that has arrived.
    Reveal {
        token: Token,
    },
    /// Sends a byte with `MSG_OOB`.
    Urgent {
        token: Token,
        byte: u8,
    },
    /// Ends a connection with a reset.
    Abort {
        token: Token,
    },
    /// The socket has been sent to something outside, which may now use it.
    GiveAway {
        token: Option<Token>,
        inode: u64,
    },
    /// With `connects`, `to` is the socket's peer from now on.
    Route {
        inode: u64,
        to: Option<Addr>,
        connects: bool,
    },
    Source {
        inode: u64,
        real: Addr,
        is_empty: bool,
    },
    /// Which host has this name, or this address.
    Resolve {
        name: u64,
    },
    Locate {
        address: Addr,
    },
    /// The name of the host that has this address.
    Name {
        address: Addr,
    },
}

impl Request {
    pub fn needs_socket(&self) -> bool {
        matches!(
            self,
            Self::Bind(_)
                | Self::Listen { backlog: Some(_), .. }
                | Self::Dial(_)
                | Self::Reveal { .. }
        )
    }
}

/// Whether a request for an end's status takes its error, which is given only once.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Taking {
    Nothing,
    Error,
    /// A read that has come to the end of the stream gives that, and leaves the error.
    ReadError,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bind {
    pub inode: u64,
    pub host: HostNumber,
    pub transport: Transport,
    pub address: Addr,
    pub real: Addr,
    pub is_v6_only: bool,
    pub reuses_address: bool,
    pub reuses_port: bool,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dial {
    pub host: HostNumber,
    /// Zero unless the relay has its binding.
    pub inode: u64,
    pub bound: Addr,
    pub to: Addr,
    pub is_v6: bool,
    /// Whether the relay may start a real connect, if the address is outside.
    pub may_start: bool,
    pub options: Options,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub enum Answer {
    Done,
    /// With this error number.
    Failed(i32),
    /// It is no business of the relay's, or there is no relay to ask.
    Outside,
    Bound {
        host: HostNumber,
        address: Addr,
        peer: Option<Addr>,
    },
    /// The program's socket comes with it.
    Socket {
        host: HostNumber,
        options: Options,
    },
    /// The address is outside, and this is the kernel's result of a connect that does not block.
    Started(isize),
    Status(Status),
    /// The datagram is for one of the bubble's sockets, and no link is in the way.
    Direct,
    /// The datagram is for the stand-in at this address, or for the one that its socket is connected to.
    Relayed(Option<Addr>),
    Address(Addr),
    Host(HostNumber),
    /// It ends in NUL.
    Name([u8; LONGEST_NAME + 1]),
}

/// Where one end of a connection stands.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Status {
    pub phase: Phase,
    /// An error number that the program has not been given before, or zero.
    pub error: i32,
    pub is_finished: bool,
    pub has_end_of_stream: bool,
    pub outstanding: u32,
    /// `None` once the end has been forgotten.
    pub options: Option<Options>,
}

impl Status {
    pub const GONE: Self = Self {
        phase: Phase::Gone,
        error: 0,
        is_finished: true,
        has_end_of_stream: true,
        outstanding: 0,
        options: None,
    };
}

fn errno(fault: Fault) -> i32 {
    match fault {
        Fault::Refused => libc::ECONNREFUSED,
        Fault::Reset => libc::ECONNRESET,
        Fault::Broken => libc::EPIPE,
        Fault::TimedOut => libc::ETIMEDOUT,
        Fault::AddressInUse => libc::EADDRINUSE,
        Fault::NoSuchAddress => libc::EADDRNOTAVAIL,
    }
}

fn done(result: Result<(), Fault>) -> Answer {
    result.map_or_else(|fault| Answer::Failed(errno(fault)), |()| Answer::Done)
}

impl Relay {
    /// `fd` is the descriptor that comes with the request. For a request from this process, a socket in
    /// the answer must be [attached](Self::attach).
    pub fn answer(
        &mut self,
        request: &Request,
        fd: i32,
        is_local: bool,
    ) -> (Answer, Option<Owned>) {
        let made = match *request {
            Request::Dial(dial) => match self.dial(&dial) {
                // Before the answer reaches another process, a listener of the bubble's may take the port.
                None if !is_local && dial.may_start && dial.to.is_loopback() && fd >= 0 => {
                    let start = || Address::of(dial.to, dial.is_v6).connect(fd);
                    return (Answer::Started(io::without_blocking(fd, start)), None);
                }
                made => made,
            },
            Request::Claim { peer, port, is_v6 } => self.claim(peer, port, is_v6),
            _ => {
                let answer = self.answer_plainly(request, fd, is_local).unwrap_or(Answer::Outside);
                self.serve_notices();
                return (answer, None);
            }
        };
        let answer = match made {
            None => (Answer::Outside, None),
            Some(Err(errno)) => (Answer::Failed(errno), None),
            Some(Ok((id, socket))) => {
                let (host, options) = (self.network.end(id).host, self.network.end(id).options);
                if !is_local {
                    self.make_public(id);
                    self.update(id);
                }
                (Answer::Socket { host, options }, Some(socket))
            }
        };
        if !is_local {
            self.serve_notices();
        }
        answer
    }

    fn answer_plainly(&mut self, request: &Request, fd: i32, is_local: bool) -> Option<Answer> {
        Some(match *request {
            Request::Bind(bind) => match self.bind(&bind, fd, !is_local) {
                Ok(address) => Answer::Bound { host: bind.host, address, peer: None },
                Err(fault) => Answer::Failed(errno(fault)),
            },
            Request::Find { inode } => {
                let &mut Binding { host, address, peer, .. } =
                    self.network.binding(self.bindings.find(inode)?);
                let source = |to: Addr| {
                    let own = if to.is_loopback() { host } else { HOME };
                    self.network.source(host, address, self.network.host_at(to).unwrap_or(own), to)
                };
                Answer::Bound { host, address: peer.map_or(address, source), peer }
            }
            Request::Listen { inode, backlog, options } => {
                let id = self.bindings.find(inode)?;
                if backlog.is_some_and(|backlog| net::listen(fd, backlog) != 0) {
                    return None;
                }
                done(self.network.listen(id, backlog.map(|_| net::backlog(fd)), options))
            }
            Request::StopListening { inode } => {
                self.network.stop_listening(self.bindings.find(inode)?);
                Answer::Done
            }
            Request::Status { token, taking } => Answer::Status(self.status(token, taking)?),
            Request::Configure { token, options } => {
                self.network.configure(self.live(token)?, options);
                self.size_buffers(token.end, is_local.then_some(fd));
                Answer::Done
            }
            Request::Reveal { token } => {
                self.reveal(self.live(token)?, fd);
                Answer::Done
            }
            Request::Urgent { token, byte } => {
                self.note_use(token, true);
                self.network.write(self.live(token)?, &[byte]);
                self.network.mark_urgent(token.end);
                self.network.send(token.end);
                Answer::Done
            }
            Request::Abort { token } => {
                self.release(self.live(token)?, true);
                Answer::Done
            }
            Request::GiveAway { token, inode } => {
                match token {
                    Some(token) => self.note_taken(self.live(token)?),
                    None => self.give_binding_away(self.bindings.find(inode)?),
                }
                Answer::Done
            }
            Request::Route { inode, to, connects } => {
                self.sweep();
                let sender = self.bindings.find(inode)?;
                self.route(sender, to, connects)
            }
            Request::Source { inode, real, is_empty } => {
                self.source(self.bindings.find(inode)?, real, is_empty)
            }
            Request::Resolve { name } => Answer::Host(self.network.host_named(name)?),
            Request::Locate { address } => Answer::Host(self.network.host_at(address)?),
            Request::Name { address } => {
                let name = self.network.host_name(self.network.host_at(address)?);
                Answer::Name(std::array::from_fn(|index| name.get(index).copied().unwrap_or(0)))
            }
            Request::Dial(_) | Request::Claim { .. } => return None,
        })
    }

    fn live(&self, token: Token) -> Option<EndId> {
        self.is_live(token).then_some(token.end)
    }

    fn status(&mut self, token: Token, taking: Taking) -> Option<Status> {
        let id = self.live(token)?;
        let takes_fault = match taking {
            Taking::Nothing => false,
            Taking::Error => true,
            Taking::ReadError => !self.network.end(id).has_end_of_stream,
        };
        let fault = if takes_fault { self.network.take_fault(id) } else { None };
        let end = self.network.end(id);
        let status = Status {
            phase: end.phase,
            error: fault.map_or(0, errno),
            is_finished: end.is_finished,
            has_end_of_stream: end.has_end_of_stream,
            outstanding: self.network.outstanding(id),
            options: Some(end.options),
        };
        // The relay will not see when another process closes this one.
        if fault.is_some() && self.wires[id].slot.is_none() && self.wires[id].local.is_none() {
            self.release(id, false);
        }
        Some(status)
    }

    /// `None` if the address is outside.
    fn dial(&mut self, dial: &Dial) -> Option<Result<(EndId, Owned), i32>> {
        self.sweep();
        let Dial { host, to, options, .. } = *dial;
        let to_host = self.network.locate(host, Transport::Tcp, to, || net::is_this_machine(to))?;
        let binding: Option<BindingId> = self.bindings.find(dial.inode);
        let bound = match binding {
            Some(id) => self.network.binding(id).address,
            None if host == HOME => dial.bound,
            None => Addr::NONE,
        };
        if !self.network.can_reach(host, bound, to) {
            return Some(Err(libc::EINVAL));
        }
        let id = match self.network.dial([host, to_host], [bound, to], options) {
            Ok(id) => id,
            Err(fault) => return Some(Err(errno(fault))),
        };
        self.wire(id);
        self.serve_notices();
        let socket = self.connect_wire(id, dial.is_v6).inspect_err(|_| self.release(id, true));
        Some(socket.map(|socket| (id, socket)))
    }
}
