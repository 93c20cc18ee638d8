//! A machine of the bubble's network.

use super::checked;
use crate::engine::hosts;
use crate::event::{
    HostNumber, LONGEST_NAME, Misuse, check_host_name, host_address, host_address_v6,
};
use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::thread::{self, JoinHandle};

/// A machine with its own name, address, ports and calendar.
///
/// Its name resolves anywhere in the bubble, and its ports never collide with another test's. A
/// `Host` only names the machine, so it can be copied, and to drop it changes nothing.
///
/// # Examples
///
/// ```
/// use std::net::{TcpListener, TcpStream};
/// use synctest::net::Host;
///
/// synctest::run(|| {
///     let web = Host::new("web");
///     let server = web.spawn(|| TcpListener::bind("0.0.0.0:80").unwrap().accept().is_ok());
///     synctest::wait();
///     let client = TcpStream::connect("web:80").unwrap();
///     assert_eq!(client.peer_addr().unwrap().ip(), web.address());
///     assert!(server.join().unwrap());
/// });
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Host {
    pub(super) bubble: u64,
    pub(super) number: HostNumber,
    name: [u8; LONGEST_NAME],
}

impl Host {
    /// Adds a host to the caller's bubble. Its calendar starts as the caller's.
    ///
    /// # Panics
    ///
    /// Outside a bubble, if `name` is no host name of at most 64 characters, or if the bubble has a
    /// host with that name. Case makes no difference.
    #[track_caller]
    pub fn new(name: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        if let Err(reason) = check_host_name(name) {
            panic!("synctest::net::Host::new: invalid name {name:?}: {reason}");
        }
        let added = hosts::add(name);
        let subject = if matches!(added, Err(Misuse::Outside)) { "" } else { name };
        let (bubble, number) = checked(added, "Host::new()", subject);
        let mut host = Self { bubble, number, name: [0; LONGEST_NAME] };
        host.name[..name.len()].copy_from_slice(name.as_bytes());
        host
    }

    /// The name that it was given.
    #[must_use]
    pub fn name(&self) -> &str {
        str::from_utf8(&self.name).unwrap_or_default().trim_end_matches('\0')
    }

    /// Its address. A bubble's first host has 127.64.0.1, and the others count up from there.
    #[must_use]
    pub fn address(&self) -> Ipv4Addr {
        host_address(self.number)
    }

    /// Its address for IPv6. Its name resolves to this for a look-up that asks only for IPv6.
    #[must_use]
    pub fn address_v6(&self) -> Ipv6Addr {
        host_address_v6(self.number)
    }

    /// Runs `body` on this host, on a new thread that has the host's name.
    ///
    /// # Panics
    ///
    /// Outside the host's bubble, or if no thread can be started.
    #[track_caller]
    pub fn spawn<T: Send + 'static>(
        &self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let _visit = self.visit("Host::spawn()");
        thread::Builder::new().name(self.name().into()).spawn(body).expect("failed to spawn thread")
    }

    /// Runs `body` on this host, on the calling thread. The threads, processes and sockets that it makes
    /// stay on the host afterwards.
    ///
    /// An async task runs on the host of whichever thread polls it. So give each host a runtime of its
    /// own, or make the task's sockets in `body`.
    ///
    /// # Panics
    ///
    /// Outside the host's bubble, or if `body` does.
    #[track_caller]
    pub fn enter<T>(&self, body: impl FnOnce() -> T) -> T {
        let _visit = self.visit("Host::enter()");
        body()
    }

    #[track_caller]
    fn visit(&self, function: &str) -> Visit {
        let from = checked(hosts::enter(self.bubble, self.number), function, self.name());
        Visit { bubble: self.bubble, from }
    }

    /// Cuts the host's power.
    ///
    /// Its threads stop for good and run no destructors, its processes are killed, its file locks are
    /// released, and its sockets fall silent. A join of one of its threads never returns, and a lock in
    /// memory that one holds while it waits stays held. A thread that has been switched out in the middle
    /// of its work first runs on to its next wait.
    ///
    /// The next [`spawn`](Self::spawn) or [`enter`](Self::enter) is a restart, which resets the
    /// connections that the host had.
    ///
    /// # Panics
    ///
    /// Outside the host's bubble, or if the calling thread is on this host.
    #[track_caller]
    pub fn crash(&self) {
        checked(hosts::crash(self.bubble, self.number), "Host::crash()", self.name());
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host")
            .field("name", &self.name())
            .field("address", &self.address())
            .finish()
    }
}

/// Its drop takes the thread back to the host that it came from.
struct Visit {
    bubble: u64,
    from: HostNumber,
}

impl Drop for Visit {
    fn drop(&mut self) {
        hosts::leave(self.bubble, self.from);
    }
}
