//! Runs a program on threads, locks, channels and sockets.

use super::program::{LOCKS, Medium, Program, Step, Trace};
use crate::prelude::*;
use socket2::Socket;
use std::collections::HashMap;

enum Link {
    Channel(mpsc::Sender<()>, Mutex<mpsc::Receiver<()>>),
    Sockets(Socket, Socket),
}

impl Link {
    fn new(medium: Medium) -> Self {
        fn sockets<T: Into<std::os::fd::OwnedFd>>((near, far): (T, T)) -> Link {
            Link::Sockets(near.into().into(), far.into().into())
        }
        match medium {
            Medium::Channel => {
                let (sender, receiver) = mpsc::channel();
                Self::Channel(sender, Mutex::new(receiver))
            }
            Medium::Tcp => sockets(connection()),
            Medium::Udp => sockets(datagram_pair()),
            Medium::Unix => sockets(std::os::unix::net::UnixStream::pair().unwrap()),
        }
    }

    fn send(&self) {
        match self {
            Self::Channel(sender, _) => sender.send(()).unwrap(),
            Self::Sockets(near, _) => assert_eq!(near.send(b"m").unwrap(), 1),
        }
    }

    fn receive(&self, limit: Duration) {
        match self {
            Self::Channel(_, receiver) => _ = receiver.lock().unwrap().recv_timeout(limit),
            Self::Sockets(_, far) => {
                far.set_read_timeout(Some(limit)).unwrap();
                let read = (&*far).read(&mut [0]).map_err(|error| error.kind());
                assert!(matches!(read, Ok(1) | Err(ErrorKind::WouldBlock)), "{read:?}");
            }
        }
    }
}

/// A lock that serves threads in the order they came, which `Mutex` does not promise.
#[derive(Default)]
struct TicketLock {
    issued: AtomicU64,
    serving: Mutex<u64>,
    changed: Condvar,
}

impl TicketLock {
    fn hold(&self, length: Duration) {
        let ticket = self.issued.fetch_add(1, SeqCst);
        let serving = self.serving.lock().unwrap();
        let mut serving = self.changed.wait_while(serving, |serving| *serving != ticket).unwrap();
        sleep(length);
        *serving += 1;
        self.changed.notify_all();
    }
}

struct World<'a> {
    program: &'a Program,
    start: Instant,
    links: Vec<Link>,
    locks: [TicketLock; LOCKS],
    trace: Mutex<Trace>,
}

pub fn trace(program: &Program) -> Trace {
    let world = World {
        program,
        start: Instant::now(),
        links: program.links.iter().copied().map(Link::new).collect(),
        locks: Default::default(),
        trace: Mutex::new(vec![Vec::new(); program.threads.len()]),
    };
    world.run(0);
    world.trace.into_inner().unwrap()
}

impl World<'_> {
    fn run(&self, number: usize) {
        thread::scope(|scope| {
            let mut children = HashMap::new();
            for &step in &self.program.threads[number] {
                match step {
                    Step::Sleep(length) => sleep(length),
                    Step::Spawn(child) => {
                        children.insert(child, scope.spawn(move || self.run(child)));
                    }
                    Step::Join(child) => children.remove(&child).unwrap().join().unwrap(),
                    Step::Hold(lock, length) => self.locks[lock].hold(length),
                    Step::Send(link) => self.links[link].send(),
                    Step::Receive(link, limit) => self.links[link].receive(limit),
                }
                self.trace.lock().unwrap()[number].push(self.start.elapsed());
            }
        });
    }
}
