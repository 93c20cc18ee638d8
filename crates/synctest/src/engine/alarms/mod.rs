//! Timers that belong to no thread: timerfds, the interval timer and POSIX timers.
//!
//! One on virtual time has its deadline in the model. One on a CPU clock is looked at whenever the
//! bubble collects, and whenever the watchdog finds a stretch.

mod alarm;
mod ringing;
mod sharing;

pub use alarm::{Base, Bell, Callback, Notification};

use super::cpu_clocks::{CpuClock, CpuClocks};
use super::io::{Descriptors, EndpointId};
use super::signals::Signals;
use crate::event::Waker;
use crate::heap::Slab;
use crate::model::{Deadline, Id, Key, Model, NEVER, Scale, Stamp};
use crate::sys::timers::{self, Setting};
use alarm::Alarm;

pub type AlarmId = u32;

/// What the notifier waits on. That is the thread which starts the callbacks of `SIGEV_THREAD`.
pub const NOTIFIER: Key = Key::alarm(AlarmId::MAX);

#[derive(Default)]
pub struct Alarms {
    all: Slab<Alarm>,
    /// Whether any may be armed on a CPU clock.
    has_cpu_alarms: bool,
    has_notifier: bool,
}

impl Alarms {
    /// Whether there may be something to do although the model has no alarm due.
    #[inline(always)]
    pub(super) fn needs_watching(&self, descriptors: &Descriptors) -> bool {
        self.has_cpu_alarms || descriptors.has_timer_changes()
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.all.len() == 0
    }

    pub(super) fn release(&mut self) {
        self.all.clear();
        (self.has_cpu_alarms, self.has_notifier) = (false, false);
    }

    /// Whether a timer, the bubble's or the kernel's, will act once more CPU time has been used. A
    /// spin may be waiting for that, so it must keep running.
    pub(super) fn waits_for_cpu(&self) -> bool {
        self.all.iter().any(|(_, alarm)| alarm.waits_for_cpu()) || timers::is_any_on_cpu_time()
    }
}

/// The alarms, with the parts that they act on.
pub struct AlarmsPart<'a> {
    pub(super) state: &'a mut Alarms,
    pub(super) cpu_clocks: &'a mut CpuClocks,
    pub(super) descriptors: &'a mut Descriptors,
    pub(super) signals: &'a mut Signals,
    pub(super) model: &'a mut Model,
}

/// How to read the value of a new setting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Relative,
    Absolute,
    /// As `Absolute`, and a step of the calendar cancels the timer.
    Cancellable,
}

impl AlarmsPart<'_> {
    /// Adds one that is not armed.
    pub fn add(&mut self, bell: Bell, base: Base) -> AlarmId {
        self.state.all.insert(Alarm::new(bell, base))
    }

    /// The id that the next one will get.
    pub fn next_id(&self) -> AlarmId {
        self.state.all.next_index()
    }

    /// Takes charge of a timerfd.
    pub fn add_descriptor(&mut self, endpoint: EndpointId, scale: Scale) -> AlarmId {
        let id = self.add(Bell::Descriptor(endpoint), Base::Virtual(scale));
        self.descriptors.make_timer(endpoint, id);
        id
    }

    pub fn remove(&mut self, id: AlarmId) {
        self.model.set_alarm(id, Deadline::NONE);
        self.model.due_alarms.retain(|&due| due != id);
        if self.state.all.remove(id).callback().is_some() {
            self.model.wake(NOTIFIER, !0, 1, Waker::Thread(self.model.number()));
        }
    }

    /// The one behind `alarm` and `ITIMER_REAL`.
    pub fn interval_timer(&mut self) -> AlarmId {
        let existing =
            self.state.all.iter().find(|(_, alarm)| matches!(alarm.bell, Bell::Interval));
        match existing {
            Some((id, _)) => id,
            None => self.add(Bell::Interval, Base::Virtual(Scale::Monotonic)),
        }
    }

    pub fn is_posix_timer(&self, id: AlarmId) -> bool {
        matches!(self.state.all.get(id), Some(Alarm { bell: Bell::Timer(_), .. }))
    }

    pub fn is_armed(&self, id: AlarmId) -> bool {
        self.state.all[id].will_ring()
    }

    pub fn base(&self, id: AlarmId) -> Base {
        self.state.all[id].base
    }

    pub fn overruns(&self, id: AlarmId) -> u64 {
        self.state.all[id].overruns
    }

    /// The present, in the terms of a deadline on this base.
    fn now(&mut self, base: Base) -> u64 {
        match base {
            Base::Virtual(_) => self.model.now(),
            Base::Cpu(clock) => self.cpu_clocks.read(clock, self.model.current),
            Base::Ended => 0,
        }
    }

    pub fn setting(&mut self, id: AlarmId) -> Setting {
        if let Some(setting) = self.real_setting(id) {
            return setting;
        }
        let mut alarm = self.state.all[id];
        let now = self.now(alarm.base);
        alarm.catch_up(now);
        let left = if alarm.deadline.at == NEVER { 0 } else { alarm.deadline.at - now };
        Setting { interval: Stamp::from_nanos(alarm.interval), value: Stamp::from_nanos(left) }
    }

    /// Sets an alarm afresh. One that is already due rings at once.
    pub fn set(&mut self, id: AlarmId, setting: Setting, mode: Mode) {
        let Alarm { bell, base, overruns, .. } = self.state.all[id];
        let (now, span) = (self.now(base), setting.value.span());
        let deadline = match (mode, base) {
            _ if !setting.is_armed() => Deadline::NONE,
            (Mode::Relative, _) => Deadline::at(now.saturating_add(span)),
            (_, Base::Virtual(scale)) => self.model.time.until(scale, setting.value),
            _ => Deadline::at(span),
        };
        self.state.all[id] = Alarm {
            deadline,
            interval: setting.interval.span(),
            overruns,
            host: self.model.host(),
            cancels_on_step: mode == Mode::Cancellable && base == Base::Virtual(Scale::Calendar),
            ..Alarm::new(bell, base)
        };
        if let Bell::Descriptor(endpoint) = bell {
            timers::set_descriptor(self.descriptors.real(endpoint), Setting::default());
        }
        if deadline.at <= now {
            self.model.set_alarm(id, Deadline::NONE);
            self.ring(id);
        } else {
            self.await_next(id);
        }
    }

    /// Has the alarm ring at its deadline.
    fn await_next(&mut self, id: AlarmId) {
        let alarm = &self.state.all[id];
        let is_for_model = alarm.will_ring() && matches!(alarm.base, Base::Virtual(_));
        self.model.set_alarm(id, if is_for_model { alarm.deadline } else { Deadline::NONE });
        self.state.has_cpu_alarms |= alarm.waits_for_cpu();
    }

    /// What a read of a timerfd gives, or `None` if a step of the calendar has cancelled it.
    pub fn take_expiries(&mut self, id: AlarmId) -> Option<u64> {
        self.yield_to_real_setting(id);
        let alarm = &mut self.state.all[id];
        alarm.catch_up(self.model.now());
        let count = std::mem::take(&mut alarm.expiries);
        let is_cancelled = std::mem::take(&mut alarm.is_cancelled);
        self.await_next(id);
        (!is_cancelled).then_some(count)
    }

    pub(super) fn has_notifier(&self) -> bool {
        self.state.has_notifier
    }

    pub(super) fn note_notifier(&mut self) {
        self.state.has_notifier = true;
    }

    /// Returns whether the notifier is to end, because it has no timers or the body has returned. In
    /// that case its timers never fire again.
    pub(super) fn dismiss_notifier(&mut self) -> bool {
        let has_timers = self.state.all.iter().any(|(_, alarm)| alarm.callback().is_some());
        if has_timers && !self.model.stopped {
            return false;
        }
        for &id in self.state.all.indices().iter() {
            if self.state.all[id].callback().is_some() {
                self.state.all[id].bell = Bell::Timer(Notification::None);
                self.await_next(id);
            }
        }
        self.state.has_notifier = false;
        true
    }

    /// A callback whose timer has expired.
    pub(super) fn take_callback(&mut self) -> Option<Callback> {
        let is_due = |alarm: &Alarm| alarm.expiries != 0 && alarm.callback().is_some();
        let (id, _) = self.state.all.iter().find(|(_, alarm)| is_due(alarm))?;
        let alarm = &mut self.state.all[id];
        alarm.overruns = std::mem::take(&mut alarm.expiries) - 1;
        alarm.callback()
    }

    /// The thread has ended, so its CPU clock stops and no signal can be sent to it.
    pub(super) fn forget_thread(&mut self, thread: Id) {
        for &id in self.state.all.indices().iter() {
            let alarm = &mut self.state.all[id];
            if alarm.base == Base::Cpu(CpuClock::Thread(thread)) {
                (alarm.base, alarm.deadline) = (Base::Ended, Deadline::NONE);
            }
            if matches!(alarm.bell, Bell::Timer(Notification::Signal { target, .. }) if target == Some(thread))
            {
                alarm.bell = Bell::Timer(Notification::None);
                self.await_next(id);
            }
        }
    }

    /// Lets timerfds that outlive the bubble run on in real time.
    pub(super) fn hand_back(&mut self) {
        self.follow_descriptors();
        for &id in self.state.all.indices().iter() {
            let Alarm { bell, expiries, .. } = self.state.all[id];
            let Bell::Descriptor(endpoint) = bell else { continue };
            let mut setting = self.setting(id);
            self.state.all.remove(id);
            if setting.is_armed() && self.descriptors.is_current(endpoint) {
                if expiries != 0 {
                    setting.value = Stamp::from_nanos(1);
                }
                timers::set_descriptor(self.descriptors.real(endpoint), setting);
            }
        }
    }
}
