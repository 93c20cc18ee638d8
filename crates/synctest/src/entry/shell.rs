//! `system` and `popen` in a bubble. glibc's own start the shell without passing a symbol, so it could
//! not join. These follow system(3) and popen(3).

use crate::harness::environment;
use crate::sys::kernel::{self, zeroed};
use libc::{FILE, SIG_BLOCK, SIG_IGN, SIG_SETMASK, SIGCHLD, SIGINT, SIGQUIT, c_char};
use std::ffi::CStr;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The status of a shell that could not be started.
const NOT_STARTED: i32 = 127 << 8;
const INTERRUPTS: [i32; 2] = [SIGINT, SIGQUIT];

/// How many calls of `system` there are, and the actions that the first of them has replaced.
static IGNORING: Mutex<(u32, Option<[libc::sigaction; 2]>)> = Mutex::new((0, None));
/// Each stream of `popen`, with its descriptor and its child.
static STREAMS: Mutex<Vec<(usize, i32, i32)>> = Mutex::new(Vec::new());
static HAS_OPENED: AtomicBool = AtomicBool::new(false);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
/// The arguments are a string and those of `posix_spawn`.
unsafe fn start(
    command: *const c_char,
    actions: *const libc::posix_spawn_file_actions_t,
    attributes: *const libc::posix_spawnattr_t,
) -> Option<i32> {
    let (words, mut child) = ([c"sh".as_ptr(), c"-c".as_ptr(), c"--".as_ptr(), command, null()], 0);
    let (shell, list) = (c"/bin/sh".as_ptr(), environment::current().cast());
    // SAFETY: the caller's promise.
    let failure = unsafe {
        libc::posix_spawn(&raw mut child, shell, actions, attributes, words.as_ptr().cast(), list)
    };
    if failure != 0 {
        kernel::set_errno(failure);
    }
    (failure == 0).then_some(child)
}

fn wait_for(child: i32) -> i32 {
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    while unsafe { libc::waitpid(child, &raw mut status, 0) } < 0 && kernel::errno() == libc::EINTR
    {
    }
    status
}

/// A call of `system`. Its drop runs if the thread is cancelled too, and then kills the shell.
struct Running {
    mask: libc::sigset_t,
    child: Option<i32>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let errno = kernel::errno();
        if let Some(child) = self.child {
            // SAFETY: takes no pointers.
            unsafe { libc::kill(child, libc::SIGKILL) };
            wait_for(child);
        }
        let mut ignoring = lock(&IGNORING);
        ignoring.0 -= 1;
        let is_last = ignoring.0 == 0;
        // SAFETY: the actions and the mask are those that the program had.
        unsafe {
            for (signal, old) in
                INTERRUPTS.iter().zip(ignoring.1.take_if(|_| is_last).iter().flatten())
            {
                libc::sigaction(*signal, old, null_mut());
            }
            libc::pthread_sigmask(SIG_SETMASK, &raw const self.mask, null_mut());
        }
        kernel::set_errno(errno);
    }
}

/// # Safety
/// The command is null or a string.
pub unsafe fn system(command: *const c_char) -> i32 {
    // SAFETY: the caller's promise. The structures are plain data, which the calls fill.
    unsafe {
        if command.is_null() {
            return (system(c"exit 0".as_ptr()) == 0).into();
        }
        let old = {
            let (count, old) = &mut *lock(&IGNORING);
            *count += 1;
            *old.get_or_insert_with(|| {
                INTERRUPTS.map(|signal| {
                    let (ignore, mut old) =
                        (libc::sigaction { sa_sigaction: SIG_IGN, ..zeroed() }, zeroed());
                    libc::sigaction(signal, &raw const ignore, &raw mut old);
                    old
                })
            })
        };
        let (mut blocked, mut defaults, mut attributes) = (zeroed(), zeroed(), zeroed());
        let mut running = Running { mask: zeroed(), child: None };
        libc::sigaddset(&raw mut blocked, SIGCHLD);
        libc::pthread_sigmask(SIG_BLOCK, &raw const blocked, &raw mut running.mask);
        for (signal, _) in INTERRUPTS.iter().zip(old).filter(|(_, old)| old.sa_sigaction != SIG_IGN)
        {
            libc::sigaddset(&raw mut defaults, *signal);
        }
        libc::posix_spawnattr_setsigmask(&raw mut attributes, &raw const running.mask);
        libc::posix_spawnattr_setsigdefault(&raw mut attributes, &raw const defaults);
        let flags = libc::POSIX_SPAWN_SETSIGMASK | libc::POSIX_SPAWN_SETSIGDEF;
        libc::posix_spawnattr_setflags(&raw mut attributes, flags as i16);
        running.child = start(command, null(), &raw const attributes);
        let status = running.child.map_or(NOT_STARTED, wait_for);
        running.child = None;
        status
    }
}

/// # Safety
/// Both arguments are strings.
pub unsafe fn open(command: *const c_char, mode: *const c_char) -> *mut FILE {
    // SAFETY: the caller's promise.
    let letters = unsafe { CStr::from_ptr(mode) }.to_bytes();
    let reads = letters.contains(&b'r');
    if reads == letters.contains(&b'w') || letters.iter().any(|letter| !b"rwe".contains(letter)) {
        kernel::set_errno(libc::EINVAL);
        return null_mut();
    }
    crate::harness::descendants::prepare();
    let (mut ends, mut streams) = ([0; 2], lock(&STREAMS));
    // SAFETY: the caller's promise. The descriptors and the actions are this function's own.
    unsafe {
        if libc::pipe2(ends.as_mut_ptr(), libc::O_CLOEXEC) != 0 {
            return null_mut();
        }
        let (own, other, target) =
            if reads { (ends[0], ends[1], 1) } else { (ends[1], ends[0], 0) };
        let mut actions = zeroed();
        libc::posix_spawn_file_actions_adddup2(&raw mut actions, other, target);
        for &(_, earlier, _) in streams.iter().filter(|&&(_, fd, _)| fd != target) {
            libc::posix_spawn_file_actions_addclose(&raw mut actions, earlier);
        }
        let (child, errno) = (start(command, &raw const actions, null()), kernel::errno());
        libc::posix_spawn_file_actions_destroy(&raw mut actions);
        libc::close(other);
        let Some(child) = child else {
            libc::close(own);
            kernel::set_errno(errno);
            return null_mut();
        };
        if !letters.contains(&b'e') {
            libc::fcntl(own, libc::F_SETFD, 0);
        }
        let stream = libc::fdopen(own, if reads { c"r" } else { c"w" }.as_ptr());
        streams.push((stream as usize, own, child));
        HAS_OPENED.store(true, SeqCst);
        stream
    }
}

/// Runs `close`, which closes `stream`. If [`open`] has made that, it gives the shell's status instead.
pub fn closing(stream: usize, close: impl FnOnce(bool) -> isize) -> isize {
    let take_child = || {
        let mut streams = lock(&STREAMS);
        let index = streams.iter().position(|&(other, ..)| other == stream)?;
        Some(streams.swap_remove(index).2)
    };
    let child = HAS_OPENED.load(SeqCst).then(take_child).flatten();
    let result = close(child.is_some());
    child.map_or(result, |child| wait_for(child) as isize)
}
