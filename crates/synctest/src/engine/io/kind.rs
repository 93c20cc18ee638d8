//! The kinds of descriptor, and what differs between them.

use super::files::Inode;
use crate::engine::net::Token;
use crate::event::{HOME, Hold, HostNumber};
use crate::model::{NEVER, Stamp};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// Anything whose reads and writes do not wait. Regular files have their inode.
    File(Option<Inode>),
    /// `/dev/random` or `/dev/urandom`.
    Entropy,
    /// A FIFO has its inode.
    Pipe(Option<Inode>),
    /// A POSIX message queue that the bubble has opened.
    Queue(Inode),
    Terminal,
    Socket(Socket),
    Epoll,
    /// With its registration, if that is edge triggered and its only one.
    EventFd(Option<libc::epoll_event>),
    /// A timerfd, and its alarm.
    Timer(u32),
    /// An inotify instance or a signalfd.
    Listener,
    /// A pidfd.
    Process,
    /// An io_uring instance whose requests the bubble can read.
    Ring,
    /// Anything else. It is outside.
    Other,
}

/// How a `read` or a `write` is served.
#[derive(Clone, Copy)]
pub enum Route {
    /// By the real call, which does not wait.
    Real,
    /// By the real call, which changes this file.
    File(Inode),
    Entropy,
    Socket,
    /// Other processes may share the open file, so its flags must stay as they are.
    Pipe,
    /// A read that waits as the settings of the terminal say.
    Terminal,
    /// By the real call, with the descriptor non-blocking for that moment.
    Impatient,
    /// As `Impatient`. It carries wake-ups and no data.
    Counter,
    /// As `Impatient`, with the count of this alarm in place of the kernel's.
    Timer(u32),
}

impl Kind {
    #[inline(always)]
    pub(super) fn route(&self, direction: Direction) -> Route {
        match (self, direction) {
            (Self::Socket(_), _) => Route::Socket,
            (Self::File(Some(inode)), Direction::Out) => Route::File(*inode),
            (Self::Entropy, Direction::In) => Route::Entropy,
            (Self::Terminal, Direction::In) => Route::Terminal,
            (Self::Pipe(_) | Self::Terminal, _) => Route::Pipe,
            (Self::EventFd(_), _) => Route::Counter,
            (Self::Timer(alarm), Direction::In) => Route::Timer(*alarm),
            (Self::Listener, Direction::In) | (Self::Other, _) => Route::Impatient,
            _ => Route::Real,
        }
    }

    /// Whether it is outside from the moment that the bubble makes it.
    pub(super) fn starts_outside(&self) -> bool {
        match self {
            Self::Socket(socket) => socket.protocol == Protocol::Other,
            kind => matches!(kind, Self::Process | Self::Terminal | Self::Other),
        }
    }

    pub(super) fn is_file(&self) -> bool {
        matches!(self, Self::File(_) | Self::Entropy)
    }

    /// The inode of a FIFO or a queue, which any process can open by its name.
    pub(super) fn name(&self) -> Option<Inode> {
        match *self {
            Self::Pipe(inode) => inode,
            Self::Queue(inode) => Some(inode),
            _ => None,
        }
    }

    /// Whether it becomes ready only within a call on a descriptor, if it is not outside.
    pub(super) fn changes_only_in_calls(&self) -> bool {
        match self {
            // Nothing outside knows the real port of a socket on a host.
            Self::Socket(socket) => {
                socket.is_pair
                    || socket.connection.is_some()
                    || (socket.host != HOME && socket.protocol == Protocol::Tcp)
            }
            kind => matches!(kind, Self::Epoll | Self::EventFd(_) | Self::Timer(_)),
        }
    }

    /// Whether the kernel tells the other end at once when the last descriptor of this one closes.
    pub(super) fn hangs_up(&self) -> bool {
        match self {
            Self::Socket(socket) => socket.is_stream && socket.protocol == Protocol::Unix,
            _ => true,
        }
    }

    /// Whether a stranger could make it ready unasked, if it has no other end in the bubble.
    pub(super) fn listens(&self) -> bool {
        match self {
            Self::Socket(socket) => {
                socket.bound.is_some() || (socket.inode != 0 && socket.host == HOME)
            }
            kind => matches!(kind, Self::Listener | Self::Queue(_)),
        }
    }

    /// Whether these events of poll(2) show that the other end has said all that it ever will.
    pub(super) fn is_spent(&self, ready: i16) -> bool {
        use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLRDHUP};
        let has = |events: i16| ready & events == events;
        has(POLLNVAL)
            || match self {
                // What a hang-up means is not known for these.
                Self::Other | Self::File(_) => false,
                _ if has(POLLHUP) => true,
                Self::Socket(socket) => {
                    socket.protocol != Protocol::Udp && has(POLLRDHUP | POLLOUT)
                }
                Self::Pipe(_) => has(POLLERR),
                Self::Process => has(POLLIN),
                _ => false,
            }
    }

    /// The hold of a wait for `fd`, when that is outside.
    pub(super) fn hold(&self, fd: i32) -> Hold {
        match self {
            Self::Socket(_) => Hold::Socket(fd),
            Self::Pipe(_) => Hold::Pipe(fd),
            Self::Terminal => Hold::Terminal(fd),
            _ => Hold::Descriptor(fd),
        }
    }

    /// How long a blocking call waits.
    #[inline(always)]
    pub(super) fn timeout(&self, direction: Direction) -> u64 {
        if let Self::Socket(socket) = self { socket.timeouts[direction as usize] } else { NEVER }
    }
}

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
    /// `SO_RCVLOWAT`: how many bytes a blocking receive waits for.
    pub low_water: u32,
    pub is_v6: bool,
    pub host: HostNumber,
    /// The end of one of the bubble's own TCP connections that it is.
    pub connection: Option<Connection>,
    /// Zero unless the relay has it as a binding.
    pub inode: u64,
    /// Whether it was made out of sight, and the relay has yet to be asked about it.
    pub is_found: bool,
    /// Whether stdio may use it.
    pub(super) has_stream: bool,
    /// Whether it came from `socketpair`.
    pub(super) is_pair: bool,
    /// For receiving and for sending, exactly as set: the kernel rounds them to its ticks.
    pub(super) timeouts: [u64; 2],
    /// Whether the program may have set any option.
    pub(super) has_options: bool,
    /// Its keys in [`Sockets`](super::sockets::Sockets).
    pub(super) bound: Option<u64>,
    pub(super) twin: Option<u64>,
    /// Whether it has started a real connect.
    pub has_dialled: bool,
    /// Whether it is a datagram socket that is connected to another of the bubble's.
    pub(super) has_own_peer: bool,
    /// Whether the program has shut it down, after which a blocking receive gives nothing at once.
    pub(super) is_shut: bool,
}

#[derive(Clone, Copy)]
pub struct Connection {
    pub token: Token,
    /// Whether its handshake may not be over.
    pub is_dialling: bool,
    /// Whether a `connect` has yet to give the outcome of that.
    pub is_unreported: bool,
    /// Whether the program has shut it down both ways while it was open.
    pub is_shut: bool,
    /// Whether its calls block, once the kernel has been asked. It holds only while the end is private.
    pub(super) blocks: Option<bool>,
}

impl Connection {
    pub(super) fn new(token: Token) -> Self {
        Self { token, is_dialling: false, is_unreported: false, is_shut: false, blocks: None }
    }
}

impl Socket {
    /// Takes the arguments of socket(2).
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
        Self { is_v6: family == libc::AF_INET6, ..Self::of(protocol, kind == libc::SOCK_STREAM) }
    }

    pub(super) fn of(protocol: Protocol, is_stream: bool) -> Self {
        Self {
            protocol,
            is_stream,
            low_water: 1,
            is_v6: false,
            host: HOME,
            connection: None,
            inode: 0,
            is_found: false,
            has_stream: false,
            is_pair: false,
            timeouts: [NEVER; 2],
            has_options: false,
            bound: None,
            twin: None,
            has_dialled: false,
            has_own_peer: false,
            is_shut: false,
        }
    }

    /// The span of `SO_RCVTIMEO` or `SO_SNDTIMEO`. Zero means no timeout, and less means no wait.
    pub(super) fn span([seconds, micros]: [i64; 2]) -> u64 {
        match (seconds, micros) {
            (0, 0) => NEVER,
            (..0, _) => 0,
            _ => Stamp { seconds, nanos: micros * 1000 }.span(),
        }
    }
}
