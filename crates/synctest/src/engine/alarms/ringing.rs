//! What happens when an alarm comes due.

use super::alarm::{Alarm, Base, Bell, Notification};
use super::{AlarmId, AlarmsPart, NOTIFIER};
use crate::engine::io::TimerChange;
use crate::event::Waker;
use crate::model::{Id, Key};
use crate::sys::kernel::signal_info;
use crate::sys::timers;

impl AlarmsPart<'_> {
    /// Rings every alarm that is due.
    #[cold]
    pub(in crate::engine) fn collect(&mut self) {
        self.follow_descriptors();
        while !self.model.due_alarms.is_empty() {
            let id = self.model.due_alarms.remove(0);
            self.ring(id);
        }
        self.collect_on_cpu_clocks();
    }

    /// Rings the alarms on CPU clocks that are due. Returns whether any is still armed.
    pub(in crate::engine) fn collect_on_cpu_clocks(&mut self) -> bool {
        if !self.state.has_cpu_alarms {
            return false;
        }
        for &id in self.state.all.indices().iter() {
            let alarm = self.state.all[id];
            if alarm.waits_for_cpu() && alarm.deadline.at <= self.now(alarm.base) {
                self.ring(id);
            }
        }
        self.state.has_cpu_alarms = self.state.all.iter().any(|(_, alarm)| alarm.waits_for_cpu());
        self.state.has_cpu_alarms
    }

    /// Removes the alarms of timerfds that have been closed, and takes back those that children had.
    pub(super) fn follow_descriptors(&mut self) {
        while let Some(change) = self.descriptors.take_timer_change() {
            match change {
                TimerChange::Closed(id) => self.remove(id),
                TimerChange::Unshared(id) => self.take_back(id),
            }
        }
    }

    pub(super) fn ring(&mut self, id: AlarmId) {
        if self.yield_to_real_setting(id) {
            return;
        }
        let now = self.now(self.state.all[id].base);
        self.state.all[id].catch_up(now);
        match self.state.all[id].bell {
            // It waits for its next deadline only once the program has read it.
            Bell::Descriptor(endpoint) => {
                return timers::expire_descriptor(self.descriptors.real(endpoint));
            }
            Bell::Interval => self.send(None, libc::SIGALRM, libc::SI_KERNEL, 0),
            Bell::Sleeper => _ = self.model.wake(Key::alarm(id), !0, 1, Waker::Deadline),
            Bell::Timer(Notification::None) => {}
            Bell::Timer(Notification::Thread(_)) => {
                self.model.wake(NOTIFIER, !0, 1, Waker::Deadline);
            }
            Bell::Timer(Notification::Signal { signal, value, target }) => {
                let alarm = &mut self.state.all[id];
                let expiries = std::mem::take(&mut alarm.expiries);
                if self.signals.has_timer_pending(signal, value) {
                    alarm.overruns += expiries;
                } else {
                    alarm.overruns = expiries.saturating_sub(1);
                    self.send(target, signal, libc::SI_TIMER, value);
                }
            }
        }
        self.await_next(id);
    }

    fn send(&mut self, target: Option<Id>, signal: i32, code: i32, value: usize) {
        self.signals.post(self.model, target, signal_info(signal, code, value));
        self.descriptors.look_again();
    }

    /// The calendar of the current thread's host has been stepped forward by `step`.
    pub(in crate::engine) fn step(&mut self, step: i128) {
        for &id in self.state.all.indices().iter() {
            let alarm @ Alarm { base: Base::Virtual(_), .. } = &mut self.state.all[id] else {
                continue;
            };
            if alarm.host != self.model.host() {
                continue;
            }
            alarm.catch_up(self.model.now());
            alarm.deadline = alarm.deadline.stepped(step);
            self.model.step_alarm(id, step);
            if alarm.cancels_on_step {
                alarm.is_cancelled = true;
                self.model.due_alarms.push(id);
            }
        }
        self.collect();
    }
}
