//! Which thread runs under a seed other than 0: as the [`Chooser`] draws, or as a [`Script`] says.

use super::chooser::Chooser;
use super::point::Point;
use super::scheduler::{Id, Model, ROOT, State};
use super::script::{NEARBY, Script, Steering, Switch};
use crate::config::Config;
use crate::event::{EventKind, ThreadNumber, Wait};

/// Atomics and locks are points this many times between two jumps of the clock. Past that they cost
/// nothing, so a long computation is not slowed until time passes, and a spin can be proved.
const POINTS: u32 = 1 << 18;
/// A thread steps aside after this many points in a row, since it may be spinning on another.
const LONGEST_STREAK: u32 = 1 << 14;
/// It does so sooner if it has only read.
const LONGEST_READING: u32 = 1 << 8;

/// A switch that has just been made.
#[derive(Clone, Copy)]
pub struct Taken {
    pub switch: Switch,
    /// Its place in the list that the run follows, from 1. Zero if the seed has drawn it.
    pub number: u32,
    /// The thread that ran before, and the point if it was paused.
    pub from: ThreadNumber,
    pub point: Option<Point>,
    /// The [`Switch::at`] of the last few visits, in no order.
    pub nearby: [u64; NEARBY],
}

pub struct Switching {
    /// `None` if the script makes the choices.
    chooser: Option<Chooser>,
    /// `None` unless switches are given, or are to be noted.
    script: Option<Script>,
    /// The thread that was picked last. Another may be current for an errand.
    running: (Id, ThreadNumber),
    /// Where the running thread has been paused, and the place of the one that is to follow it.
    pause: Option<(Point, u64, u32)>,
    /// The points that are left while another thread can run, and while none can.
    points: u32,
    lone_points: u32,
    most_points: u32,
    most_lone_points: u32,
    /// A script's visits must not depend on whether other threads happen to be runnable. They count from
    /// the start of the second thread, since the code may not have been patched before that.
    counts_lone_points: bool,
    /// How many jumps there had been when those were renewed.
    jumps: u64,
    streak: u32,
    reading: u32,
}

impl Switching {
    fn new(seed: u64, steering: &Steering, is_tracing: bool) -> Self {
        let is_steered = steering.switches.is_some() || steering.journal.is_some();
        let most_points = if steering.skips_operations { 0 } else { POINTS };
        Self {
            chooser: steering.switches.is_none().then(|| Chooser::new(seed)),
            script: (is_steered || is_tracing).then(|| Script::new(steering)),
            running: (0, 0),
            pause: None,
            points: most_points,
            most_points,
            lone_points: 0,
            most_lone_points: 0,
            counts_lone_points: is_steered,
            jumps: 0,
            streak: 0,
            reading: 0,
        }
    }

    #[inline(always)]
    fn least_for_points(&self) -> u32 {
        if self.points == 0 { u32::MAX } else { (self.lone_points == 0) as u32 }
    }
}

impl Model {
    /// Where patched code finds the two numbers that [`Self::wants_points`] compares.
    pub const QUEUE_OFFSET: usize = std::mem::offset_of!(Self, runnable);

    /// Seed 0 makes no choices: threads run in the order in which they became runnable.
    #[inline(always)]
    pub(super) fn restart_switching(&mut self, config: &Config) {
        self.runnable.restart();
        (self.has_chosen, self.has_chosen_root) = (false, false);
        if config.seed != 0 || !matches!(self.switching, None) {
            self.start_switching(config);
        }
    }

    #[cold]
    fn start_switching(&mut self, config: &Config) {
        self.switching =
            (config.seed != 0).then(|| Switching::new(config.seed, &config.steering, config.trace));
    }

    /// Lets `seed` make the choices from here on. Only the current thread draws from it, so threads
    /// that stay blocked make no difference to the schedule.
    pub fn reseed(&mut self, seed: u64, steering: &Steering) {
        self.runnable.straighten();
        (self.switching, self.runnable.least_for_points) = (None, u32::MAX);
        if seed == 0 {
            return;
        }
        let mut switching = Switching::new(seed, steering, self.log.is_tracing());
        for id in 0..self.threads.capacity() {
            switching
                .chooser
                .iter_mut()
                .for_each(|chooser| chooser.admit_earlier(id == self.current));
            switching.script.iter_mut().for_each(|script| script.admit(id));
        }
        (switching.running, switching.jumps) = ((self.current, self.number()), self.jumps);
        self.runnable.least_for_points = switching.least_for_points();
        self.switching = Some(switching);
    }

    #[inline(always)]
    pub fn is_seeded(&self) -> bool {
        !matches!(self.switching, None) && !self.holds_switches
    }

    /// Whether atomics and locks are points now.
    #[inline(always)]
    pub fn wants_points(&self) -> bool {
        self.runnable.len >= self.runnable.least_for_points
    }

    /// Called when the current thread has been given another number.
    pub(super) fn renumber_running(&mut self) {
        let number = self.number();
        self.switching.iter_mut().for_each(|switching| switching.running.1 = number);
    }

    /// Called once a thread has been given its slot.
    pub(super) fn admit_to_switching(&mut self, id: Id) {
        let Some(switching) = &mut self.switching else { return };
        if let Some(chooser) = &mut switching.chooser {
            chooser.admit(id, self.current);
        }
        if let Some(script) = &mut switching.script {
            script.admit(id);
        }
        if id != ROOT && std::mem::take(&mut switching.counts_lone_points) {
            (switching.lone_points, switching.most_lone_points) = (POINTS, POINTS);
        } else if id != ROOT {
            return;
        }
        self.runnable.least_for_points = switching.least_for_points();
    }

    /// [`Self::pauses_at`] for an atomic or a lock. The model must [want](Self::wants_points) it.
    #[inline(always)]
    pub fn pauses_at_operation(&mut self, point: &Point) -> bool {
        let Some(switching) = &mut self.switching else { return false };
        let is_alone = self.runnable.len == 0;
        let left = if is_alone { &mut switching.lone_points } else { &mut switching.points };
        *left -= 1;
        if *left == 0 {
            self.runnable.least_for_points = switching.least_for_points();
        }
        if !is_alone {
            switching.streak += 1;
            switching.reading =
                if point.site & Point::LOAD == 0 { 0 } else { switching.reading + 1 };
        }
        if switching.streak < LONGEST_STREAK && switching.reading < LONGEST_READING {
            return self.pauses_at(point);
        }
        (switching.streak, switching.reading) = (0, 0);
        if let Some(script) = &mut switching.script {
            script.visit(switching.running.1, point.site);
            script.release_all();
        }
        if let Some(chooser) = &mut switching.chooser {
            chooser.drop_lowest(self.current);
        }
        self.step_aside();
        true
    }

    /// Whether another thread is to run at this point. If so, the current one is queued.
    pub fn pauses_at(&mut self, point: &Point) -> bool {
        let Some(switching) = &mut self.switching else { return false };
        let id = self.current;
        let queue = &mut self.runnable;
        let at = match &mut switching.script {
            Some(script) => script.visit(switching.running.1, point.site),
            None => 0,
        };
        if queue.len == 0 {
            return false;
        }
        if !self.has_chosen {
            self.has_chosen = id != ROOT && queue.all() != [ROOT] || queue.len > 1;
            self.has_chosen_root = true;
        }
        let place = match &mut switching.chooser {
            Some(chooser) if chooser.passes_over(id, point.site) => return false,
            Some(chooser) => chooser.at_point(id, point, &queue.ring, queue.len),
            None => switching.script.as_ref().and_then(|script| {
                let to = script.wanted(at)?;
                let place = queue.all().iter().position(|&id| self.threads[id].number == to);
                Some(place.map_or_else(|| script.plain_choice(queue.all()), |place| place as u32))
            }),
        };
        let Some(place) = place else { return false };
        switching.pause = Some((*point, at, place));
        queue.push(id);
        true
    }

    /// Called when the current thread steps aside. A seed then tends to choose the others.
    pub fn note_step_aside(&mut self) {
        let Some(switching) = &mut self.switching else { return };
        if let Some(chooser) = &mut switching.chooser {
            chooser.note_step_aside(self.current);
        }
        if let Some(script) = &mut switching.script {
            script.note_step_aside(self.runnable.all());
        }
    }

    /// Takes the next thread to run, under a seed.
    pub(super) fn pick_seeded(&mut self) -> Id {
        let queue = &mut self.runnable;
        let Some(switching) = &mut self.switching else { return queue.pop() };
        if !self.has_chosen && queue.len > 1 {
            self.has_chosen = queue.len > 2 || !queue.all().contains(&ROOT);
            self.has_chosen_root = true;
        }
        let mut place = match (switching.pause, &mut switching.chooser) {
            (Some((_, _, place)), _) => place,
            (None, Some(chooser)) => chooser.choose(&queue.ring, queue.len),
            (None, None) => 0,
        };
        if !matches!(switching.script, None) {
            place = self.follow_script(place);
        }
        let id = self.runnable.take(place);
        self.begin_turn(id);
        id
    }

    /// Returns the place of the thread that goes next, given the chooser's, and notes a switch.
    #[cold]
    fn follow_script(&mut self, chosen: u32) -> u32 {
        let Some(Switching { script: Some(script), chooser, running, pause, .. }) =
            &mut self.switching
        else {
            return chosen;
        };
        let (runnable, (last, from)) = (self.runnable.all(), *running);
        let state = self.threads.get(last).map_or(State::Ended, |thread| thread.state);
        let (at, place) = match *pause {
            Some((_, at, place)) => {
                script.note_pause(last);
                (at, place)
            }
            None => {
                let site = match state {
                    State::Runnable => Point::ASIDE,
                    State::Blocked => Point::BLOCKED,
                    State::Ended => Point::ENDED,
                };
                let (at, plain) = (script.visit(from, site), script.plain_choice(runnable));
                let is_wanted = |&id: &Id| Some(self.threads[id].number) == script.wanted(at);
                let place = match chooser {
                    Some(_) => chosen,
                    None => runnable.iter().position(is_wanted).map_or(plain, |place| place as u32),
                };
                if place == plain {
                    return plain;
                }
                (at, place)
            }
        };
        let point = pause.map(|(point, ..)| point);
        self.take_switch(at, point, self.threads[runnable[place as usize]].number);
        place
    }

    /// Counts a choice between processes, if switches are given or are to be noted. Returns its
    /// [`Switch::at`], and the script if that is to choose.
    pub fn visit_between_processes(
        &mut self,
        point: Option<Point>,
    ) -> Option<(u64, Option<&Script>)> {
        let Switching { script, chooser, running, .. } = self.switching.as_mut()?;
        let site = point.map_or(Point::BLOCKED, |point| point.site) | Point::PROCESSES;
        let at = script.as_mut()?.visit(running.1, site);
        Some((at, script.as_ref().filter(|_| chooser.is_none())))
    }

    /// Notes a departure from the plain order, in favour of the thread or the process `to`.
    pub fn take_switch(&mut self, at: u64, point: Option<Point>, to: ThreadNumber) {
        let Some(Switching { script: Some(script), running, .. }) = &self.switching else { return };
        let (switch, number) = (Switch { at, to }, script.number_of(at));
        self.taken = Some(Taken { switch, number, from: running.1, point, nearby: script.nearby });
        // The seed's own switches would crowd everything else out of a report's last events.
        if number != 0 || self.log.is_tracing() {
            self.log.record(self.time.now, to, EventKind::Chosen(number));
        }
    }

    #[inline(always)]
    fn begin_turn(&mut self, id: Id) {
        let Some(switching) = &mut self.switching else { return };
        if let Some(chooser) = &mut switching.chooser {
            chooser.note_running(id);
        }
        if let Some(script) = &mut switching.script {
            script.note_running(id);
        }
        if switching.jumps != self.jumps {
            (switching.jumps, switching.points) = (self.jumps, switching.most_points);
            switching.lone_points = switching.most_lone_points;
        }
        let thread = &self.threads[id];
        switching.running = (id, thread.number);
        (switching.pause, switching.streak, switching.reading) = (None, 0, 0);
        // Real time decides where in its lap a spin is parked, and so which points come next.
        self.runnable.least_for_points = match thread.wait {
            Wait::Spin => u32::MAX,
            _ => switching.least_for_points(),
        };
    }
}
