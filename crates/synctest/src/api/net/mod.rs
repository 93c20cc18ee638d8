//! Hosts, latency, partitions and crashes, for code that uses ordinary sockets.
//!
//! A [`Host`] is a machine with its own name, address, ports and calendar. Threads, processes and
//! sockets belong to the host on which they were made. The [`link`] between two hosts can delay and
//! lose packets, and a [`partition`] cuts it. All of that counts virtual time, and replays from the seed.
//!
//! ```
//! use std::io::{ErrorKind, Read, Write};
//! use std::net::{TcpListener, TcpStream};
//! use std::time::Duration;
//! use synctest::net::{self, Host};
//!
//! synctest::run(|| {
//!     let (app, db) = (Host::new("app"), Host::new("db"));
//!     net::link(&app, &db).latency(Duration::from_millis(25));
//!     let listener = db.enter(|| TcpListener::bind("0.0.0.0:5432")).unwrap();
//!     let mut client = app.enter(|| TcpStream::connect("db:5432")).unwrap();
//!     assert_eq!(synctest::elapsed(), Duration::from_millis(50));
//!     let (mut server, _) = listener.accept().unwrap();
//!
//!     net::partition([&app], [&db]);
//!     client.write_all(b"?").unwrap();
//!     server.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
//!     assert_eq!(server.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
//!     net::heal();
//!     assert_eq!(server.read(&mut [0]).unwrap(), 1);
//! });
//! ```

mod host;
mod link;

pub use host::Host;
pub use link::{Link, heal, link, partition};

use crate::event::Misuse;

impl Misuse {
    /// Why a call was refused. `host` is the one in question, or empty if there is none.
    pub(crate) fn describe(self, host: &str) -> String {
        match self {
            Self::Outside if host.is_empty() => "it was called outside a bubble".into(),
            Self::Outside | Self::OtherBubble => {
                format!(
                    "host {host:?} was used outside its bubble: make each host in the bubble that uses it"
                )
            }
            Self::Child => "only the test's own process can do this, and not a child".into(),
            Self::NoDescriptors => "the network needs three spare descriptors".into(),
            Self::NameTaken => format!("the bubble already has a host named {host:?}"),
            Self::TooManyHosts(most) => format!("a bubble can have at most {most} hosts"),
            Self::OwnHost => {
                format!(
                    "a thread on host {host:?} cannot crash its own host: crash it from the test's thread"
                )
            }
        }
    }
}

/// Gives the result of a call, or panics with why `function` was refused.
#[track_caller]
fn checked<T>(result: Result<T, Misuse>, function: &str, host: &str) -> T {
    match result {
        Ok(value) => value,
        Err(Misuse::Outside) if host.is_empty() => super::outside(&format!("net::{function}")),
        Err(misuse) => panic!("synctest::net::{function}: {}", misuse.describe(host)),
    }
}
