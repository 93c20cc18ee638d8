//! The launcher's side of a [server](super::server).

use super::server::{Answer, Request, receive, send};
use super::{Batch, Job, Trial};
use crate::harness::launch::{Process, Run};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// Starts a server when it needs one, by giving `start` the server's end of a socket.
pub struct Client<F> {
    start: F,
    server: Option<Server>,
}

struct Server {
    process: Process,
    socket: UnixStream,
}

impl<F: FnMut(RawFd) -> io::Result<Process>> Client<F> {
    pub fn new(start: F) -> Self {
        Self { start, server: None }
    }

    fn ask(&mut self, request: &Request) -> io::Result<Batch<Run>> {
        let mut server = match self.server.take() {
            Some(server) => server,
            None => {
                let (socket, far_end) = UnixStream::pair()?;
                Server { process: (self.start)(far_end.as_raw_fd())?, socket }
            }
        };
        server.socket.set_read_timeout(request.trial.limit.filter(|limit| !limit.is_zero()))?;
        let Ok(Answer { passed, has_chosen, exit }) =
            send(&server.socket, request).and_then(|()| receive(&server.socket))
        else {
            // It has died, or is past the limit.
            let exit = server.stop()?;
            return Ok(Batch {
                passed: 0,
                has_chosen: false,
                last: Some(server.process.collect(exit)?),
            });
        };
        let last =
            exit.map(|exit| server.process.collect(ExitStatus::from_raw(exit))).transpose()?;
        self.server = Some(server);
        Ok(Batch { passed, has_chosen, last })
    }
}

impl<F: FnMut(RawFd) -> io::Result<Process>> Job<Run> for Client<F> {
    fn run(&mut self, trial: &Trial) -> io::Result<Run> {
        let batch = self.ask(&Request { trial: trial.clone(), count: None })?;
        batch.last.ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn run_some(&mut self, seed: u64, count: u64) -> io::Result<Batch<Run>> {
        self.ask(&Request { trial: Trial { seed, ..Trial::default() }, count: Some(count) })
    }
}

impl Server {
    fn stop(&mut self) -> io::Result<ExitStatus> {
        self.process.child.kill()?;
        self.process.child.wait()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It is between seeds and has nothing to save.
        let _ = self.stop();
    }
}
