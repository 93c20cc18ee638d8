//! Passing signals on, and ending the way a child did.

use super::tree;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{Pid, getpid, getsid};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::{Mutex, OnceLock};
use std::{io, thread};

/// Held for good by the thread that ends the process after an interruption.
static ENDING: Mutex<()> = Mutex::new(());

/// The mask from before this module blocked anything.
fn original_mask() -> SigSet {
    static MASK: OnceLock<SigSet> = OnceLock::new();
    *MASK.get_or_init(|| SigSet::thread_get_mask().unwrap_or_else(|_| SigSet::empty()))
}

/// Makes `command`'s process start with the signal mask that this process started with.
pub fn restore_in(command: &mut Command) -> &mut Command {
    let mask = original_mask();
    // SAFETY: the closure makes only a system call, which is safe between fork and exec.
    unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) }
}

/// Signals that are blocked, and wait until something listens. Make it before starting a thread.
pub struct Held(SignalFd);

impl Held {
    fn new(signals: &SigSet) -> io::Result<Self> {
        original_mask();
        signals.thread_block()?;
        Ok(Self(SignalFd::with_flags(signals, SfdFlags::SFD_CLOEXEC)?))
    }

    /// Every signal but those of job control, which must stop this process too.
    pub fn for_child() -> io::Result<Self> {
        let mut signals = SigSet::all();
        for signal in [Signal::SIGCHLD, Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU] {
            signals.remove(signal);
        }
        Self::new(&signals)
    }

    /// Sends each signal on to `child`, unless the terminal has sent it to both.
    pub fn forward_to(self, child: Pid) {
        let leads_session = getsid(None) == Ok(getpid());
        self.listen(move |info| {
            let signal = info.ssi_signo.cast_signed();
            // A hang-up goes only to the session's leader.
            if info.ssi_code != libc::SI_KERNEL || (signal == libc::SIGHUP && leads_session) {
                // SAFETY: `kill` takes only numbers.
                unsafe { libc::kill(child.as_raw(), signal) };
            }
        });
    }

    fn listen(self, mut handle: impl FnMut(siginfo) + Send + 'static) {
        thread::spawn(move || {
            while let Ok(Some(info)) = self.0.read_signal() {
                handle(info);
            }
        });
    }
}

/// From now on, Ctrl-C and its like end every descendant, orphans included, and then this process.
/// Call it before starting a thread.
pub fn end_descendants_on_interrupt() -> io::Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let interrupts = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
    Held::new(&interrupts.into_iter().filter(|&signal| !is_ignored(signal)).collect())?.listen(
        |info| {
            let _ending = ENDING.lock();
            tree::kill_all();
            let signal = info.ssi_signo.cast_signed();
            die_by(signal);
            std::process::exit(128 + signal)
        },
    );
    Ok(())
}

/// Never returns if an interruption is being handled, so that its victims are not reported.
pub fn pause_if_interrupted() {
    drop(ENDING.lock());
}

/// As `nohup` leaves SIGHUP.
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// The child's exit code. If a signal ended it, the same one ends this process.
pub fn end_like(child: ExitStatus) -> ExitCode {
    let by_signal = child.signal().inspect(|&signal| die_by(signal)).map(|signal| 128 + signal);
    ExitCode::from(child.code().or(by_signal).unwrap_or(1) as u8)
}

/// Returns only in a container's first process, which the kernel shields.
fn die_by(signal: i32) {
    // A core dump of this process would replace the child's.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // SAFETY: the default action runs none of this program's code.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    let _ = SigSet::empty().thread_set_mask();
}
