//! What the rule learns about the other processes of the tree, and what they learn about this one.

use super::world::World;
use crate::engine::orphans;
use crate::engine::tree::Tree;
use crate::event::{Hold, HostNumber, Wait};
use crate::model::tree::{news, standing};
use crate::model::{MILLISECOND, Model, State, Step, Surroundings};
use crate::sys::actions::Action;
use crate::sys::kernel;
use std::sync::atomic::Ordering::SeqCst;

/// While real time passes, every process looks around this often, in case the outside has acted on it.
const LOOK_EVERY: u64 = 10 * MILLISECOND;
/// Once in this many jumps, a process makes sure that the first is still there.
const CHECK_EVERY: u64 = 256;

impl World {
    /// The tree, if the bubble has one that has not ended.
    #[inline(always)]
    pub fn live_tree(&mut self) -> Option<&mut Tree> {
        match &mut self.tree {
            Some(tree) if !tree.is_over => Some(tree),
            _ => None,
        }
    }

    /// Makes this process a part of `tree`.
    pub fn join_tree(&mut self, mut tree: Tree) {
        self.early_waits.iter().for_each(|&(id, address)| tree.begin_shared_wait(id, address));
        self.descriptors.join_tree(tree.page, tree.links.events);
        self.descriptors.join_network(tree.page.id.load(SeqCst), tree.is_first());
        self.files.join_tree(&tree.page.files, (!tree.is_first()).then(|| tree.number()));
        self.outside.join_tree(tree.page);
        self.tree = Some(tree);
    }

    /// Called in the first process when the bubble ends. The others go on at real speed.
    pub fn end_tree(&mut self, model: &mut Model) {
        let Some(tree) = self.tree.take() else { return };
        if tree.is_first() {
            tree.page.clock.advance(model.now());
            tree.end();
        }
        crate::engine::tree::note_membership(None);
        tree.links.all().into_iter().for_each(crate::engine::io::unprotect);
        tree.links.close();
        self.descriptors.set_tree_watcher(None);
        self.outside.look_for_children();
        model.elsewhere = Default::default();
    }

    /// Called when nothing holds the clock any more. Gives out the news that is owed for what did,
    /// and returns a hold of another process's that is out of patience.
    pub(super) fn settle_others(&mut self, model: &mut Model) -> Option<Hold> {
        if self.live_tree()?.give_news_owed() {
            self.outside.note_change();
        }
        self.hold_of_other(standing::HELD_SILENTLY).inspect(|&hold| model.note_unrepeatable(hold))
    }

    /// Moves the tree's clock. Returns false if another process has moved it first.
    pub(super) fn jump_together(&mut self, model: &mut Model, time: u64) -> bool {
        let Some(tree) = self.live_tree() else { return true };
        // A process that is alone with its timers never waits, and so would not find that out.
        if model.jumps % CHECK_EVERY == CHECK_EVERY - 1 {
            tree.check_first();
        }
        let has_jumped = tree.has_baton() && tree.page.clock.jump(model.now(), time);
        if !has_jumped {
            tree.page.clock.catch_up(model);
        }
        has_jumped
    }

    /// Acts on the news that other processes have left for this one.
    #[cold]
    pub(super) fn hear(&mut self, model: &mut Model) {
        let Some(tree) = self.live_tree() else { return };
        tree.inform(model);
        let news = tree.own().take_news();
        if news == 0 {
            return;
        }
        model.stir();
        let may_have_orphans = tree.page.has_grandchildren.load(SeqCst);
        tree.trouble |= news & (news::LIMIT | news::FAILURE);
        if news & news::WAKE != 0 {
            tree.take_wakes(model);
        }
        if news & news::OUTSIDE != 0 {
            tree.wake_conditions(model);
            self.look_for_outsiders();
        }
        if news & news::EXIT != 0 {
            if may_have_orphans {
                orphans::reap_exited();
            }
            self.descriptors.expect_shared_change();
        }
        if news & (news::CALENDAR | news::RETUNE) != 0 {
            self.take_calendar(model, news & news::RETUNE == 0);
        }
        if news & news::RETUNE != 0 {
            model.unrepeatable = None;
        }
        if news & news::RELEASE != 0 {
            model.release_own_idlers();
        }
    }

    pub fn take_calendar(&mut self, model: &mut Model, moves_timers: bool) {
        let Some(tree) = &self.tree else { return };
        let (page, own) = (tree.page, model.host());
        // A child has only its own host.
        let count = model.calendars.len() as HostNumber;
        for host in if count == 0 { own..own + 1 } else { 0..count } {
            let origin = page.calendars[usize::from(host)].read();
            model.move_to(host);
            if origin != model.calendar_origin() {
                let step = model.follow_calendar(origin, moves_timers);
                self.alarms(model).step(step);
            }
        }
        model.move_to(own);
    }

    /// Called when this process has changed the calendar, with the news that says how.
    pub fn share_calendar(&mut self, model: &Model, news: u32) {
        if let Some(tree) = self.live_tree() {
            tree.page.calendars[usize::from(model.host())].set(model.calendar_origin());
            tree.rouse_each(news, |_| true);
        }
    }

    /// Finds out which of the other processes can run. Returns whether this one has more to collect.
    pub fn poll_others(&mut self, model: &mut Model) -> bool {
        let (progress, watcher) = (self.carrier.progress(), self.descriptors.watcher());
        let Some(tree) = &mut self.tree else { return false };
        if let Some(watcher) = watcher {
            tree.watch(watcher, self.descriptors.is_nested_too_deep());
        }
        let is_running = matches!(model.threads[model.current].state, State::Runnable);
        if std::mem::replace(&mut tree.progress, progress) != progress || is_running {
            tree.note_act();
        }
        let is_own_ready = tree.poll() && self.descriptors.has_waiters();
        tree.inform(model);
        is_own_ready || tree.own().has_news()
    }

    /// What the other processes need before the clock may move.
    #[cold]
    pub(super) fn step_for_others(&mut self, model: &mut Model) -> Option<Step> {
        let tree = self.live_tree()?;
        if !tree.has_baton() {
            return Some(Step::HandOver);
        }
        if tree.trouble != 0 {
            return Some(Step::Fail);
        }
        if self.poll_others(model) || model.has_runnable() {
            return Some(Step::Again);
        }
        let tree = self.tree.as_mut()?;
        let others = *tree.others();
        match others.running {
            _ if others.ready != 0 => Some(Step::HandOver),
            Some(place) if !model.stopped => {
                Some(Step::Pause(Hold::Process(tree.page.table[place].id())))
            }
            _ => Some(Step::Pause(tree.hold_of_other(standing::HELD_STILL)?.0)),
        }
    }

    /// What holds another process whose standing has any part of `standing`.
    #[inline(always)]
    pub fn hold_of_other(&mut self, standing: u32) -> Option<Hold> {
        match &mut self.tree {
            None => None,
            // Nothing that the others do can be seen any more.
            Some(tree) if tree.is_over => Some(Hold::RealClock),
            Some(tree) => tree.hold_of_other(standing).map(|(hold, _)| hold),
        }
    }

    /// What this process says of itself when it gives up the baton. Its hold is left in the page.
    pub fn standing(&mut self, model: &mut Model) -> u32 {
        let (still, outside) = (self.on_its_way(model), self.own_outside(model));
        let Some(tree) = &self.tree else { return 0 };
        if let Some(hold) = still.or(outside) {
            tree.page.holds[tree.place as usize].set(hold);
        }
        let is_stuck = tree.page.is_stuck.load(SeqCst);
        // The tree hears of signals and of the end of a process, and passes wakes on. The kernel sends
        // `SIGIO` with no word to it.
        let is_told = |id| {
            matches!(model.threads[id].wait, Wait::Child | Wait::Signal) || tree.is_shared_wait(id)
        };
        let looks = model.has_recheck_but(is_told)
            || Action::of(libc::SIGIO).is_handled()
            || (tree.is_unwatched() && self.descriptors.has_waiters());
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let mut flags = flag(looks, standing::LOOKS)
            | flag(tree.has_shared_waits(), standing::SHARES)
            | flag(model.has_own_idlers() && (tree.is_first() || !model.stopped), standing::IDLES)
            | flag(is_stuck && self.is_listening(model), standing::LISTENS)
            | flag(matches!(still, Some(_)), standing::HELD_STILL);
        if matches!(outside, Some(_)) {
            let is_silent = match is_stuck {
                true => self.outside.is_silent_for_good(&self.descriptors),
                false => self.is_out_of_patience(),
            };
            flags |= if is_silent { standing::HELD_SILENTLY } else { standing::HELD };
            flags |= flag(self.outside.is_answer_due(&self.descriptors), standing::AWAITS_ANSWER);
        }
        flags
    }

    /// This process has waited in real time because of `hold`. The others may have been acted on.
    #[cold]
    pub fn after_pause(&mut self, hold: Hold, model: &mut Model) {
        let Some(tree) = &mut self.tree else { return };
        if tree.is_over {
            return tree.wake_conditions(model);
        }
        if hold == Hold::Traffic || !tree.has_baton() {
            return;
        }
        tree.check_first();
        if tree.others().running.is_some() {
            return tree.check_running();
        }
        let (news, now) = (
            if matches!(hold, Hold::Child(_)) { news::OUTSIDE } else { news::LOOK },
            kernel::real_now(),
        );
        let is_due = now - tree.looked_at >= LOOK_EVERY;
        if is_due {
            tree.looked_at = now;
            tree.rouse(tree.place, news);
        }
        tree.owe_news(news);
        tree.rouse_each(if is_due { news } else { 0 }, |other| {
            is_due || other.standing() & standing::ANY_HOLD != 0
        });
    }
}
