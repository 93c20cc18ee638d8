//! Descendants whose parents have exited, such as daemons.
//!
//! While a bubble has descendants, its process is a subreaper, so the kernel makes each orphan a
//! child of the main thread. No descendant can then be alive unless some child is. The program did
//! not ask for those children, so they are kept from its waits and its `SIGCHLD`, and reaped here.
//!
//! The kernel does not say which children are orphans. So one table for the whole process records
//! each child that the program starts, in a bubble or not, and the main thread's other children are
//! the orphans.
//!
//! A thread in a bubble must be inside the engine to call anything here.

use crate::heap::List;
use crate::sys::actions::bit;
use crate::sys::children::{self, Change, Which};
use crate::sys::{arch, kernel, signals, tls};
use libc::{__WALL, WCONTINUED, WEXITED, WSTOPPED};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

const EVERY_CHANGE: i32 = WEXITED | WSTOPPED | WCONTINUED | __WALL;

/// On whose behalf the process is a subreaper.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reaper {
    Nobody,
    Bubbles,
    /// The program has asked for orphans, so it sees them and reaps them.
    Program,
}

/// The latest of some process ids. A signal about a process comes soon after the event.
struct Recent([i32; 64]);

impl Recent {
    fn add(&mut self, process: i32) {
        self.0.rotate_right(1);
        self.0[0] = process;
    }
}

pub(super) struct Table {
    /// The process that it describes, which a forked child is not.
    process: i32,
    reaper: Reaper,
    /// How many bubbles need to know of orphans.
    watchers: u32,
    /// Each of the program's children, with the kernel thread that started it if that is known.
    started: List<(i32, i32)>,
    /// The threads that are starting a child whose id is not yet known: thread pointer and kernel thread.
    starting: List<(usize, i32)>,
    orphans: List<i32>,
    reaped: Recent,
    /// The children whose exit was signalled to the kernel thread that started them.
    signalled: Recent,
    /// A change that a wait reported while `SIGCHLD` was pending. That signal stands for it too.
    merged: Option<Change>,
}

struct Shared(UnsafeCell<Table>);

// SAFETY: `with_table` is the only way in, and it holds the lock.
unsafe impl Sync for Shared {}

static TABLE: Shared = Shared(UnsafeCell::new(Table::new(0)));
/// The id of the process while one of its threads holds the lock. A fork finds it free.
static LOCK: AtomicI32 = AtomicI32::new(0);
static HAS_STARTED_ANY: AtomicBool = AtomicBool::new(false);
static MAY_HAVE_ORPHANS: AtomicBool = AtomicBool::new(false);

/// Signals are blocked meanwhile, because a handler may wait for a child.
pub(super) fn with_table<T>(action: impl FnOnce(&mut Table) -> T) -> T {
    let traps = bit(libc::SIGSEGV) | bit(libc::SIGSYS) | bit(libc::SIGTRAP);
    let (process, mask) = (kernel::process_id(), kernel::swap_mask(Some(!traps)));
    while LOCK.swap(process, SeqCst) == process {
        kernel::poll_one(-1, 0, 1);
    }
    // SAFETY: the lock makes this the only reference.
    let table = unsafe { &mut *TABLE.0.get() };
    if table.process != process {
        // The fork may have caught the parent's table in the middle of a change.
        std::mem::forget(std::mem::replace(table, Table::new(process)));
    }
    let result = action(table);
    LOCK.store(0, SeqCst);
    kernel::swap_mask(Some(mask));
    result
}

#[inline(always)]
pub(super) fn has_started_any() -> bool {
    HAS_STARTED_ANY.load(SeqCst)
}

/// False only if no wait and no signal can be about an orphan that the program must not see.
pub fn may_exist() -> bool {
    MAY_HAVE_ORPHANS.load(SeqCst)
}

/// Called in the child of a fork, which has no children.
pub(super) fn forget() {
    MAY_HAVE_ORPHANS.store(false, SeqCst);
}

impl Table {
    const fn new(process: i32) -> Self {
        Self {
            process,
            reaper: Reaper::Nobody,
            watchers: 0,
            started: List::new(),
            starting: List::new(),
            orphans: List::new(),
            reaped: Recent([0; _]),
            signalled: Recent([0; _]),
            merged: None,
        }
    }

    /// From the next start of a child until [`Self::unwatch`], no orphan gets away.
    pub(super) fn watch(&mut self) {
        self.watchers += 1;
    }

    pub(super) fn unwatch(&mut self) {
        self.watchers = self.watchers.saturating_sub(1);
        if self.watchers == 0 && self.reaper == Reaper::Bubbles {
            children::set_subreaper(false);
            self.update();
            self.reaper = Reaper::Nobody;
        }
    }

    pub(super) fn become_subreaper(&mut self) {
        if self.reaper != Reaper::Nobody {
            return;
        }
        self.update();
        if children::is_subreaper() {
            self.reaper = Reaper::Program;
        } else if children::set_subreaper(true) {
            self.reaper = Reaper::Bubbles;
            MAY_HAVE_ORPHANS.store(true, SeqCst);
        }
    }

    fn is_programs(&self, child: i32) -> bool {
        self.started.iter().any(|&(other, _)| other == child)
    }

    /// Whether the process has this child, and the table does not.
    pub(super) fn is_new(&self, child: i32) -> bool {
        !self.is_programs(child)
            && !self.orphans.contains(&child)
            && children::exists(Which::Process(child))
    }

    fn add(&mut self, child: i32, starter: i32) {
        if self.started.len().is_power_of_two() {
            self.started.retain(|&(child, _)| children::exists(Which::Process(child)));
        }
        self.started.retain(|&(other, _)| other != child);
        self.started.push((child, starter));
    }

    /// Finds the new orphans, and reaps those that have exited. Returns whether the table is now
    /// sure to list every orphan that lives.
    pub(super) fn update(&mut self) -> bool {
        self.started.retain(|&(child, _)| children::exists(Which::Process(child)));
        loop {
            let Some(all) = children::of_main_thread() else {
                self.reap();
                return false;
            };
            let is_main_starting = self.starting.iter().any(|&(_, thread)| thread == self.process);
            let mut is_complete = true;
            for &child in all.iter() {
                if self.is_programs(child) || self.orphans.contains(&child) {
                } else if is_main_starting {
                    is_complete = false;
                } else if self.reaper == Reaper::Nobody {
                    self.started.push((child, 0));
                } else {
                    self.orphans.push(child);
                }
            }
            // One that has exited since the list was read may have left orphans of its own.
            if !self.reap() {
                return is_complete;
            }
        }
    }

    /// Returns whether any orphan had exited.
    fn reap(&mut self) -> bool {
        let Self { orphans, started, reaped, reaper, .. } = self;
        let before = orphans.len();
        orphans.retain(|&orphan| {
            if children::is_running(orphan) {
                return true;
            }
            if *reaper == Reaper::Program {
                started.push((orphan, 0));
            } else {
                _ = children::take(Which::Process(orphan), WEXITED | __WALL);
                reaped.add(orphan);
            }
            false
        });
        orphans.len() != before
    }

    pub(super) fn orphans(&self) -> &[i32] {
        &self.orphans
    }

    /// The program's children that have not exited: all, or those that one kernel thread started.
    pub(super) fn running(&self, starter: Option<i32>) -> List<i32> {
        let own =
            self.started.iter().filter(|(_, by)| starter.is_none_or(|starter| starter == *by));
        own.map(|&(child, _)| child).filter(|&child| children::is_running(child)).collect()
    }

    /// Whether this child's exit may have been signalled to another thread than its starter.
    pub(super) fn has_stray_signal(&self, child: i32) -> bool {
        !self.signalled.0.contains(&child) && !self.reaped.0.contains(&child)
    }

    fn is_hidden(&mut self, child: i32) -> bool {
        if self.reaper == Reaper::Program || self.is_programs(child) {
            return false;
        }
        self.update();
        self.orphans.contains(&child) || self.reaped.0.contains(&child)
    }

    /// [`children::peek`], as if there were no orphans.
    fn peek(&mut self, which: Which, options: i32) -> Result<Option<Change>, i32> {
        if matches!(which, Which::Process(id) if self.is_hidden(id) && self.orphans.contains(&id)) {
            return Err(libc::ECHILD);
        }
        while let Some(change) = children::peek(which, options)? {
            if !self.is_hidden(change.child()) {
                return Ok(Some(change));
            }
            // An orphan that has exited has just been reaped. This takes a stop or a continuation.
            _ = children::take(Which::Process(change.child()), WSTOPPED | WCONTINUED | __WALL);
            if change.is_exit() && children::exists(Which::Process(change.child())) {
                // It is a child of the program's that has the id of an earlier orphan.
                return Ok(Some(change));
            }
        }
        let is_awaited = |&(child, _): &(i32, i32)| {
            which.includes(child) && children::exists(Which::Process(child))
        };
        let has_only_orphans = self.reaper != Reaper::Program
            && self.starting.is_empty()
            && !self.started.iter().any(is_awaited)
            && self.update()
            && self.orphans.iter().any(|&orphan| which.includes(orphan));
        if has_only_orphans { Err(libc::ECHILD) } else { Ok(None) }
    }
}

/// Called by a thread that is about to start a child. [`note_started`] must follow.
pub fn note_starting() {
    HAS_STARTED_ANY.store(true, SeqCst);
    with_table(|table| {
        if table.watchers != 0 {
            table.become_subreaper();
        }
        table.starting.push((arch::thread_pointer(), kernel::thread_id()));
    });
}

/// Records the child that the calling thread was starting, if it has one. Returns whether the thread
/// was starting one.
pub fn note_started(child: Option<i32>) -> bool {
    with_table(|table| {
        let own = table.starting.iter().position(|&(thread, _)| thread == arch::thread_pointer());
        let Some(index) = own else { return false };
        let (_, starter) = table.starting.remove(index as u32);
        child.into_iter().for_each(|child| table.add(child, starter));
        true
    })
}

/// Whether any child of the process is alive, whoever started it.
pub fn has_process_live_children() -> bool {
    children::exists(Which::Any)
        && (!children::has_zombie()
            || with_table(|table| {
                !table.update() || !table.orphans.is_empty() || !table.running(None).is_empty()
            }))
}

/// Reaps the orphans that have exited, as `init` would have.
pub fn reap_exited() {
    if may_exist() && children::has_zombie() {
        with_table(|table| table.update());
    }
}

/// The child that a wait would report next, with `waitid`'s options and errors.
pub fn next_to_report(which: Which, options: i32) -> Result<Option<i32>, i32> {
    with_table(|table| {
        let change = table.peek(which, options)?;
        if change.is_some() && is_signal_pending() {
            table.merged = change;
        }
        Ok(change.map(|change| change.child()))
    })
}

fn is_signal_pending() -> bool {
    signals::pending() & bit(libc::SIGCHLD) != 0
}

/// Called when a `signalfd` may have read a `SIGCHLD`, which [`screen_signal`] does not see.
pub fn note_signal_read() {
    with_table(|table| table.merged.take_if(|_| !is_signal_pending()));
}

/// Returns whether the program is to get this signal. The kernel may have merged the `SIGCHLD` of one
/// of the program's children into an orphan's, which is then made to describe that child.
pub fn screen_signal(info: &mut libc::siginfo_t) -> bool {
    if info.si_signo != libc::SIGCHLD || info.si_code <= 0 || !may_exist() {
        return true;
    }
    let (thread, is_carrier) = (kernel::thread_id(), tls::bubble() != 0);
    with_table(|table| {
        let (mut change, reported) = (Change(*info), table.merged.take());
        if table.is_hidden(change.child()) {
            let merged = reported.or_else(|| table.peek(Which::Any, EVERY_CHANGE).ok().flatten());
            let Some(merged) = merged else { return false };
            (change, *info) = (merged, merged.0);
        }
        let is_elsewhere = |&(child, by): &(i32, i32)| child == change.child() && by != thread;
        if change.is_exit() && is_carrier && !table.started.iter().any(is_elsewhere) {
            table.signalled.add(change.child());
        }
        true
    })
}

/// Whether the process is a subreaper, as far as the program knows.
pub fn is_wanted() -> bool {
    with_table(|table| table.reaper != Reaper::Bubbles && children::is_subreaper())
}

/// The program asks to be a subreaper, or to stop being one.
pub fn set_wanted(is_wanted: bool) {
    with_table(|table| {
        table.update();
        children::set_subreaper(is_wanted);
        table.reaper = if is_wanted { Reaper::Program } else { Reaper::Nobody };
        if table.watchers != 0 {
            table.become_subreaper();
        }
    });
}

/// Called before an exec. If the process is a subreaper for a bubble's sake, this gives the
/// children that the program started, for [`resume`].
pub fn to_carry_over() -> Option<List<i32>> {
    with_table(|table| {
        let started = table.started.iter().map(|&(child, _)| child);
        (table.reaper == Reaper::Bubbles).then(|| started.collect())
    })
}

/// Goes on after an exec, which leaves a process its children and keeps it a subreaper.
pub fn resume(started: &[i32]) {
    MAY_HAVE_ORPHANS.store(true, SeqCst);
    with_table(|table| {
        table.reaper = Reaper::Bubbles;
        table.started = started.iter().map(|&child| (child, 0)).collect();
    });
}
