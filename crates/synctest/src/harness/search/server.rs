//! A process that stops short of the test, and forks from there for the schedules of a search. So its
//! code is loaded and patched only once.
//!
//! Each request gets one answer. A fork gives it if all its schedules have passed and it has been
//! rewound after each, and then takes the next request too. Otherwise the fork ends as a test's process
//! does, and the server answers with its wait status.

use super::Trial;
use crate::engine;
use crate::harness::files::check;
use crate::harness::launch;
use crate::harness::protocol::wire::Wire;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::process;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

/// To prepare for rewinding costs about as much as two forks, so a test that cannot be rewound tries
/// ever more rarely, down to once in this many forks.
const MOST_FORKS_BETWEEN_TRIES: u32 = 256;

pub struct Request {
    pub trial: Trial,
    /// How many seeds from the trial's may be run, if all that matters is whether they pass.
    pub count: Option<u64>,
}

pub struct Answer {
    pub passed: u64,
    pub has_chosen: bool,
    /// The wait status of the fork that ran the next seed, if one did.
    pub exit: Option<i32>,
}

crate::__wire!(struct Request { trial, count });
crate::__wire!(struct Answer { passed, has_chosen, exit });

/// What a fork has done, in memory that it shares with the server, and that no rewinding changes.
#[derive(Default)]
pub struct Progress {
    /// The request that it is working on.
    pub first: AtomicU64,
    pub count: AtomicU64,
    pub passed: AtomicU64,
    pub has_chosen: AtomicBool,
    /// The most threads that a schedule has had at once.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only rewinding uses it"))]
    pub threads: AtomicU32,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only rewinding uses it"))]
    pub has_told_shortfall: AtomicBool,
    /// Whether rewinding has been of use, or may be next time.
    pub is_promising: AtomicBool,
}

impl Progress {
    fn shared() -> io::Result<&'static Self> {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping disturbs nothing. It is never unmapped, and zeros are a valid value.
        unsafe {
            match libc::mmap(std::ptr::null_mut(), size_of::<Self>(), access, kind, -1, 0) {
                libc::MAP_FAILED => Err(io::Error::last_os_error()),
                start => Ok(&*start.cast()),
            }
        }
    }

    pub fn take_answer(&self, exit: Option<i32>) -> Answer {
        Answer {
            passed: self.passed.swap(0, Relaxed),
            has_chosen: self.has_chosen.load(Relaxed),
            exit,
        }
    }
}

/// What a fork starts with.
pub struct Fork {
    pub request: Request,
    /// The socket and the shared memory, if it is to try rewinding.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only rewinding uses it"))]
    pub rewinding: Option<(File, &'static Progress)>,
}

/// Serves the launcher's requests. Only the forks return, each with the variables of its trial.
///
/// # Safety
/// No other thread holds a lock, other than one of malloc's, which glibc's fork takes care of.
pub unsafe fn serve(socket: File, may_rewind: bool) -> io::Result<Fork> {
    let (server, progress) = (process::id(), Progress::shared()?);
    engine::patch_atomics();
    let (mut forks_before_try, mut gap) = (0, 0);
    loop {
        let request: Request = receive(&socket)?;
        let tries = request.count.is_some() && forks_before_try == 0 && may_rewind;
        progress.first.store(request.trial.seed, Relaxed);
        progress.count.store(request.count.unwrap_or(1), Relaxed);
        // SAFETY: the caller's promise.
        let fork = check(unsafe { libc::fork() })?;
        if fork == 0 {
            launch::die_with(server)?;
            for (name, value) in request.trial.variables() {
                // SAFETY: a fork has one thread.
                unsafe { std::env::set_var(name, value) };
            }
            let rewinding = tries.then_some((socket, progress));
            rewinding.iter().for_each(|(socket, _)| engine::protect(socket.as_raw_fd()));
            return Ok(Fork { request, rewinding });
        }
        send(&socket, &progress.take_answer(Some(wait_for(fork)?)))?;
        if tries {
            let is_promising = progress.is_promising.swap(false, Relaxed);
            gap = if is_promising { 0 } else { (2 * gap + 2).min(MOST_FORKS_BETWEEN_TRIES) };
            forks_before_try = gap;
        } else {
            forks_before_try = forks_before_try.saturating_sub(1);
        }
    }
}

fn wait_for(fork: i32) -> io::Result<i32> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    while let Err(error) = check(unsafe { libc::waitpid(fork, &raw mut status, 0) }) {
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(status)
}

/// Writes a message after its length.
pub fn send(mut socket: impl Write, message: &impl Wire) -> io::Result<()> {
    let bytes = message.encode();
    socket.write_all(&[&bytes.len().to_ne_bytes()[..], &bytes].concat())
}

pub fn receive<T: Wire>(mut socket: impl Read) -> io::Result<T> {
    let mut length = [0; size_of::<usize>()];
    socket.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut bytes)?;
    T::decode(&bytes).ok_or_else(|| io::ErrorKind::InvalidData.into())
}
