//! The descendants of a bubble that are outside. The clock follows real time while any is alive.

use super::Process;
use crate::engine::orphans::{self, with_table};
use crate::engine::tree::Page;
use crate::event::Hold;
use crate::heap::List;
use crate::sys::actions::Action;
use crate::sys::children::{self, Which};
use crate::sys::kernel;
use std::sync::atomic::Ordering::SeqCst;

/// A descendant whose id is not known.
const SOME_CHILD: Hold = Hold::Child(0);

#[derive(Default)]
pub struct Children {
    /// Whether every child of the process is this bubble's.
    owns_process: bool,
    /// The bubble's tree, whose processes do not count here.
    page: Option<&'static Page>,
    /// Whether any descendant may be alive. If not, nothing else here is in use.
    may_live: bool,
    /// How many threads are starting a child.
    starting: u32,
    /// The children and orphans that were running when last looked at.
    running: List<i32>,
    /// The orphans that were there before this bubble had a descendant. An orphan does not say whose
    /// it was, so any later one may be this bubble's.
    unrelated: List<i32>,
    /// The children that have exited while the program had a handler for `SIGCHLD`.
    exited: List<i32>,
    has_changed: bool,
}

impl Children {
    #[inline(always)]
    pub fn restart(&mut self, process: Process) {
        (self.owns_process, self.page) = (process != Process::Shared, None);
        if process == Process::Own || (process == Process::Shared && orphans::has_started_any()) {
            self.inherit();
        }
    }

    pub fn join_tree(&mut self, page: &'static Page) {
        self.page = Some(page);
    }

    /// Whether the bubble has a tree, and this process is in it. Zero stands for any.
    pub fn is_in_tree(&self, child: i32) -> bool {
        self.page.is_some_and(|page| {
            !page.is_over.load(SeqCst) && (child == 0 || page.table.find(child).is_some())
        })
    }

    /// Takes on the children that the root started before the bubble.
    #[cold]
    fn inherit(&mut self) {
        orphans::reap_exited();
        if self.owns_process {
            with_table(|table| table.watch());
            return self.look_again();
        }
        self.running = with_table(|table| table.running(Some(kernel::thread_id())));
        if !self.running.is_empty() {
            self.watch();
        }
    }

    /// Called when something outside the bubble may have started a child of this process.
    pub fn look_again(&mut self) {
        if self.owns_process && children::exists(Which::Any) {
            self.watch();
        }
    }

    fn watch(&mut self) {
        if std::mem::replace(&mut self.may_live, true) {
            return;
        }
        with_table(|table| {
            table.watch();
            table.become_subreaper();
            if !self.owns_process && children::exists(Which::Any) {
                table.update();
                self.unrelated = table.orphans().iter().copied().collect();
            }
        });
    }

    #[inline(always)]
    pub fn release(&mut self) {
        if self.may_live {
            with_table(|table| table.unwatch());
            *self = Self { owns_process: self.owns_process, page: self.page, ..Self::default() };
        }
    }

    #[inline(always)]
    pub fn may_live(&self) -> bool {
        self.may_live
    }

    pub fn note_starting(&mut self) {
        self.watch();
        self.starting += 1;
        orphans::note_starting();
    }

    /// Does nothing unless the current thread was starting a child.
    pub fn note_started(&mut self, child: Option<i32>) {
        if self.starting != 0 && orphans::note_started(child) {
            self.starting -= 1;
            child.into_iter().for_each(|child| self.running.push(child));
        }
    }

    /// A thread that is starting a child may also wait for an earlier one, as in a fork handler.
    pub fn note_awaited(&mut self, child: i32) {
        if self.starting != 0 && with_table(|table| table.is_new(child)) {
            self.note_started(Some(child));
        }
    }

    /// A descendant that is alive, or may be.
    #[cold]
    pub fn hold(&mut self) -> Option<Hold> {
        loop {
            while let Some(&child) = self.running.last() {
                if self.is_in_tree(child) {
                    self.running.pop();
                    continue;
                }
                if children::is_running(child) {
                    orphans::reap_exited();
                    return Some(Hold::Child(child));
                }
                self.running.pop();
                self.has_changed = true;
                if !self.owns_process && Action::of(libc::SIGCHLD).is_handled() {
                    self.exited.push(child);
                }
            }
            if self.starting != 0 || !self.find_more() {
                return Some(SOME_CHILD);
            }
            if self.running.is_empty() {
                return None;
            }
        }
    }

    /// Fills `running`, which is empty. Returns false if a descendant may have been missed.
    fn find_more(&mut self) -> bool {
        with_table(|table| {
            // A child that exits after this look has left its orphans to be found by the update.
            if self.owns_process {
                self.running = table.running(None);
            }
            let is_complete = table.update();
            let related = table.orphans().iter().filter(|orphan| !self.unrelated.contains(orphan));
            related.for_each(|&orphan| self.running.push(orphan));
            if self.owns_process {
                // The update finds the children that came before an exec.
                table.running(None).iter().for_each(|&child| self.running.push(child));
            }
            let mut running = std::mem::take(&mut self.running);
            running.retain(|&child| !self.is_in_tree(child));
            self.running = running;
            is_complete || !self.running.is_empty()
        })
    }

    /// Whether a descendant has exited since this was last asked.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Whether the `SIGCHLD` for one that has exited went to a thread outside the bubble, whose
    /// handler may have yet to pass the news on. The bubble must have collected its own signals since.
    pub fn take_stray_signal(&mut self) -> bool {
        let exited = std::mem::take(&mut self.exited);
        !exited.is_empty()
            && with_table(|table| exited.iter().any(|&child| table.has_stray_signal(child)))
    }
}
