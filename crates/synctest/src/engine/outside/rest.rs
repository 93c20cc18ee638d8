//! The proof that the process's other threads are at rest.
//!
//! A thread is *at rest* if it is blocked with no timeout, where only another thread of the process
//! can wake it. Once all of them are, none can act before this bubble does.
//!
//! The threads are looked at one by one. If two looks find the same threads at rest with the same
//! CPU times, none ran in between, so there was a moment when all were at rest together.
//!
//! A carrier never looks at rest, because it wakes to look around. So a bubble that waits for this
//! proof says so in its [`Stall`](crate::engine::carrier::stall::Stall). When several do, none can
//! know which holds the lock that another waits for. The one with the nearest deadline goes first,
//! as it would on a real machine.

use crate::engine::carrier::stall::{self, Status};
use crate::engine::carrier::{Carrier, watchdog};
use crate::engine::orphans;
use crate::heap::{self, List};
use crate::sys::arch::Args;
use crate::sys::tasks::{self, Activity};
use crate::sys::{actions, kernel};

/// The signal on which glibc's thread for `SIGEV_THREAD` timers waits.
const SIGTIMER: i32 = 32;

/// What the other threads of the process are doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Others {
    AtRest,
    /// They are at rest, but for bubbles that wait as this one does and have later deadlines.
    Behind,
    /// One may act, or another bubble is to go first.
    Active,
    /// They may never come to rest unless time passes, or they cannot be looked at.
    NeedTime,
}

/// One look that found no thread active.
struct Look {
    /// A hash of the threads, and of how far each has got.
    state: u64,
    /// The oldest question that each waiting bubble has answered.
    answered: Option<u64>,
}

#[derive(Default)]
pub struct Proof {
    /// The state at the last look, and the question that was then put to the waiting bubbles.
    last: Option<(u64, u64)>,
    is_complete: bool,
    is_new: bool,
    /// The thread that was last found active. It probably still is.
    active: Option<i32>,
    /// The question that was current when this bubble last looked.
    heard: u64,
}

impl Proof {
    /// `deadline` is how long this bubble will have waited when its next timer fires. It must have
    /// collected its wakes and made its rechecks since the last call.
    #[cold]
    pub fn check(&mut self, own: &Carrier, deadline: u64) -> Others {
        own.stall.wait(deadline, std::mem::replace(&mut self.heard, stall::question()));
        loop {
            let look = match self.look(own, deadline) {
                Ok(look) => look,
                Err(others) => return others,
            };
            match self.last {
                Some((state, question)) if state == look.state => {
                    if look.answered.is_some_and(|answered| answered < question) {
                        return Others::Active;
                    }
                    self.is_new |= !std::mem::replace(&mut self.is_complete, true);
                    // This bubble is about to go on, so the others must not count on it.
                    own.stall.end();
                    return if look.answered.is_some() { Others::Behind } else { Others::AtRest };
                }
                _ => (self.last, self.is_complete) = (Some((look.state, stall::ask())), false),
            }
        }
    }

    /// Whether the others have come to rest since this was last asked. The last that they did may not
    /// have been collected yet.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.is_new)
    }

    fn look(&mut self, own: &Carrier, deadline: u64) -> Result<Look, Others> {
        let (mut look, mut needs_time) = (Look { state: 0, answered: None }, false);
        let mut skipped: List<i32> = [own.thread_id(), watchdog::thread_id()].into_iter().collect();
        let mut is_behind = false;
        for other in Carrier::all().filter(|other| other.is_active() && !std::ptr::eq(*other, own))
        {
            let thread = other.thread_id();
            skipped.push(thread);
            match other.stall.status() {
                Status::OnRealTime => needs_time = true,
                Status::Waiting { deadline: theirs, answered } if !other.inbox.has_mail() => {
                    is_behind |= (theirs, thread) < (deadline, own.thread_id());
                    look.state = heap::key((look.state, thread, other.progress(), theirs));
                    look.answered = Some(look.answered.map_or(answered, |old| old.min(answered)));
                }
                _ => return Err(Others::Active),
            }
        }
        if is_behind {
            return Err(Others::Active);
        }
        if let Some(thread) = self.active.filter(|&thread| tasks::cpu_time(thread).is_some())
            && !skipped.contains(&thread)
        {
            cpu_time_at_rest(thread)?;
        }
        let threads = tasks::all().ok_or(Others::NeedTime)?;
        for &thread in threads.iter().filter(|thread| !skipped.contains(thread)) {
            self.active = Some(thread);
            look.state = heap::key((look.state, thread, cpu_time_at_rest(thread)?));
        }
        self.active = None;
        if needs_time { Err(Others::NeedTime) } else { Ok(look) }
    }
}

fn cpu_time_at_rest(thread: i32) -> Result<u64, Others> {
    let is_main = thread == kernel::process_id();
    let is_at_rest = match tasks::activity(thread) {
        Activity::Blocked(libc::SYS_futex, _) if is_main && is_main_running_tests() => true,
        Activity::Blocked(number, args) => is_rest(number, &args),
        Activity::Running => is_main && tasks::has_exited(thread),
        Activity::Unknown => return Err(Others::NeedTime),
    };
    tasks::cpu_time(thread).filter(|_| is_at_rest).ok_or(Others::Active)
}

/// libtest's main thread starts a named thread for each test, and waits for them with a timeout that
/// only prints a warning.
fn is_main_running_tests() -> bool {
    !tasks::has_same_name(kernel::thread_id(), kernel::process_id())
}

/// Unrelated processes do not act unasked. So while there are no children, a wait for a client, for a
/// signal or for work in an idle event loop is a rest too.
fn is_rest(number: i64, &[first, second, third, fourth, ..]: &Args) -> bool {
    let is_idle_epoll = || {
        (fourth as i32) < 0
            && tasks::epoll_members(first as i32)
                .is_some_and(|members| members.iter().all(|&fd| tasks::is_unprompted(fd)))
    };
    let is_unprompted = match number {
        libc::SYS_futex if fourth != 0 => false,
        libc::SYS_futex if second as i32 & libc::FUTEX_PRIVATE_FLAG != 0 => return true,
        // A join waits on a shared futex that holds the id of the thread.
        libc::SYS_futex if third != 0 && tasks::cpu_time(third as i32).is_some() => return true,
        libc::SYS_futex | libc::SYS_accept | libc::SYS_accept4 | libc::SYS_rt_sigsuspend => true,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_pause => true,
        libc::SYS_rt_sigtimedwait => {
            third == 0 && kernel::read_word(first).is_some_and(|set| set != actions::bit(SIGTIMER))
        }
        libc::SYS_openat => tasks::is_fifo(first as i32, second),
        libc::SYS_read | libc::SYS_recvfrom => tasks::is_unprompted(first as i32),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => is_idle_epoll(),
        libc::SYS_epoll_pwait => is_idle_epoll(),
        _ => false,
    };
    is_unprompted && !orphans::has_process_live_children()
}
