//! Timers that belong to no thread: timerfds, interval timers and POSIX timers.

use super::io::{Descriptors, EndpointId};
use super::signals::Signals;
use crate::event::Waker;
use crate::heap::Slab;
use crate::model::{Deadline, Id, Key, Model, NEVER, Scale, Stamp};
use crate::sys::kernel::{self, raw, signal_info};

/// `_IOW('T', 0, u64)` in `linux/timerfd.h`.
const TFD_IOC_SET_TICKS: usize = 0x4008_5400;

/// What an alarm does when it comes due.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bell {
    /// Nothing: the program only reads the time left.
    Silent,
    /// Makes that real timerfd readable.
    Descriptor(EndpointId),
    Signal {
        signal: i32,
        code: i32,
        value: usize,
        target: Option<Id>,
    },
    /// Wakes the thread that starts a thread for `SIGEV_THREAD`.
    Thread {
        routine: usize,
        value: usize,
        is_deleted: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Alarm {
    pub bell: Bell,
    pub scale: Scale,
    /// The first expiry that has not been counted.
    pub deadline: Deadline,
    pub interval: u64,
    /// Expiries that the program has not been told of.
    pub expiries: u64,
    /// The expiries that were merged into its last signal.
    pub overruns: u64,
    /// Whether a step of the calendar cancels it, and whether one has.
    pub cancels_on_step: bool,
    pub is_cancelled: bool,
}

impl Alarm {
    pub fn new(bell: Bell, scale: Scale) -> Self {
        Self {
            bell,
            scale,
            deadline: Deadline::NONE,
            interval: 0,
            expiries: 0,
            overruns: 0,
            cancels_on_step: false,
            is_cancelled: false,
        }
    }

    /// Counts the expiries up to `now`. An unread timerfd is not kept among the model's timers, so
    /// that it costs no jumps and hides no deadlock.
    pub fn catch_up(&mut self, now: u64) {
        if self.deadline.at > now {
            return;
        }
        let count = (now - self.deadline.at).checked_div(self.interval).unwrap_or(0) + 1;
        self.expiries += count;
        self.deadline.at = match self.interval {
            0 => NEVER,
            interval => self.deadline.at.saturating_add(count.saturating_mul(interval)),
        };
    }
}

/// Arms or disarms a real timerfd, which also clears its count.
fn set_real_timer(fd: i32, interval: Stamp, value: Stamp) -> bool {
    let setting = [interval, value];
    // SAFETY: two stamps are an `itimerspec`.
    unsafe { raw!(SYS_timerfd_settime, fd, 0, &raw const setting, 0) == 0 }
}

fn make_readable(fd: i32) {
    let ticks = 1_u64;
    // SAFETY: the request reads one word.
    if unsafe { raw!(SYS_ioctl, fd, TFD_IOC_SET_TICKS, &raw const ticks) } < 0 {
        // Only kernels built for checkpoint and restore have that request.
        let is_set = set_real_timer(fd, Stamp::default(), Stamp::from_nanos(1));
        while is_set && kernel::poll_one(fd, libc::POLLIN, NEVER) == 0 {}
    }
}

/// The alarms, with the parts that they act on.
pub struct Alarms<'a> {
    pub(super) alarms: &'a mut Slab<Alarm>,
    pub(super) descriptors: &'a mut Descriptors,
    pub(super) signals: &'a mut Signals,
    pub(super) model: &'a mut Model,
}

impl Alarms<'_> {
    /// Removes the alarms of timerfds that have been closed.
    pub fn drop_orphans(&mut self) {
        while let Some(id) = self.descriptors.orphaned_alarms.pop() {
            self.remove(id);
        }
    }

    #[cold]
    pub fn ring(&mut self) {
        self.drop_orphans();
        while !self.model.due_alarms.is_empty() {
            let id = self.model.due_alarms.remove(0);
            let alarm = &mut self.alarms[id];
            alarm.catch_up(self.model.now());
            let Alarm { bell, deadline, .. } = *alarm;
            match bell {
                Bell::Silent => continue,
                Bell::Descriptor(endpoint) => {
                    make_readable(self.descriptors.endpoints[endpoint].fd);
                    self.descriptors.touch();
                    continue;
                }
                Bell::Signal { signal, code, value, target } => {
                    let is_merged =
                        code == libc::SI_TIMER && self.signals.has_timer_pending(signal, value);
                    let expiries = std::mem::take(&mut alarm.expiries);
                    alarm.overruns = if is_merged {
                        alarm.overruns + expiries
                    } else {
                        expiries.saturating_sub(1)
                    };
                    if !is_merged {
                        let target = target.filter(|&id| self.model.threads.get(id).is_some());
                        self.signals.post(self.model, target, signal_info(signal, code, value));
                        self.descriptors.touch();
                    }
                }
                Bell::Thread { .. } => _ = self.model.wake(Key::alarm(id), !0, 1, Waker::Deadline),
            }
            self.model.set_alarm(id, deadline);
        }
    }

    /// Sets an alarm afresh. One that is already due rings at once.
    pub fn set(&mut self, id: u32, deadline: Deadline, interval: u64) {
        let alarm = &mut self.alarms[id];
        (alarm.deadline, alarm.interval, alarm.expiries, alarm.is_cancelled) =
            (deadline, interval, 0, false);
        if let Bell::Descriptor(endpoint) = alarm.bell {
            set_real_timer(
                self.descriptors.endpoints[endpoint].fd,
                Stamp::default(),
                Stamp::default(),
            );
        }
        let is_due = deadline.at <= self.model.now();
        self.model.set_alarm(
            id,
            if is_due || alarm.bell == Bell::Silent { Deadline::NONE } else { deadline },
        );
        if is_due {
            self.model.due_alarms.push(id);
            self.ring();
        }
    }

    pub fn remove(&mut self, id: u32) {
        self.model.set_alarm(id, Deadline::NONE);
        self.model.due_alarms.retain(|&due| due != id);
        self.alarms.remove(id);
    }

    /// The calendar has been stepped forward by `step`.
    pub fn step(&mut self, step: i128) {
        for &id in self.alarms.indices().iter() {
            let alarm = &mut self.alarms[id];
            alarm.catch_up(self.model.now());
            alarm.deadline = alarm.deadline.stepped(step);
            if alarm.cancels_on_step {
                alarm.is_cancelled = true;
                self.model.due_alarms.push(id);
            }
        }
        self.ring();
    }

    /// Lets timerfds that outlive the bubble run on in real time.
    pub fn hand_back(&mut self) {
        for &id in self.alarms.indices().iter() {
            let Alarm { bell, deadline, interval, expiries, .. } = self.alarms.remove(id);
            if let Bell::Descriptor(endpoint) = bell
                && !self.descriptors.orphaned_alarms.contains(&id)
                && self.descriptors.is_current(endpoint)
                && deadline.at != NEVER
            {
                let left =
                    if expiries == 0 { self.model.time.left(deadline) } else { Stamp::default() };
                let left = left.max(Stamp::from_nanos(1));
                set_real_timer(
                    self.descriptors.endpoints[endpoint].fd,
                    Stamp::from_nanos(interval),
                    left,
                );
            }
        }
    }
}
