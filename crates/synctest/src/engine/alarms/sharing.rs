//! Timerfds that another process has had, and may have armed in the kernel.

use super::alarm::{Alarm, Bell};
use super::{AlarmId, AlarmsPart, Mode};
use crate::model::Deadline;
use crate::sys::timers::{self, Setting};

impl AlarmsPart<'_> {
    /// The setting that another process has given this timerfd. The bubble never arms the real one.
    pub(super) fn real_setting(&mut self, id: AlarmId) -> Option<Setting> {
        match self.state.all.get(id)?.bell {
            Bell::Descriptor(endpoint) if self.descriptors.was_shared(endpoint) => {
                timers::descriptor_setting(self.descriptors.real(endpoint))
                    .filter(Setting::is_armed)
            }
            _ => None,
        }
    }

    /// Forgets the bubble's own setting, if another process has replaced it. Returns whether one has.
    pub(super) fn yield_to_real_setting(&mut self, id: AlarmId) -> bool {
        let is_replaced = self.real_setting(id).is_some();
        if is_replaced {
            let Alarm { bell, base, .. } = self.state.all[id];
            self.state.all[id] = Alarm::new(bell, base);
            self.await_next(id);
        }
        is_replaced
    }

    /// The children have gone. If one left this timerfd armed, it moves to the bubble's clock.
    pub(super) fn take_back(&mut self, id: AlarmId) {
        let Some(mut setting) = self.real_setting(id) else { return };
        let Bell::Descriptor(endpoint) = self.state.all[id].bell else { return };
        let (fd, mut expiries) = (self.descriptors.real(endpoint), 0);
        // The count and the setting agree once the timer has not expired between two looks.
        loop {
            expiries += timers::take_descriptor_count(fd);
            let before =
                std::mem::replace(&mut setting, timers::descriptor_setting(fd).unwrap_or_default());
            if setting.is_armed() == before.is_armed()
                && setting.value.span() <= before.value.span()
            {
                break;
            }
        }
        self.set(id, setting, Mode::Relative);
        if expiries != 0 {
            self.state.all[id].expiries = expiries;
            self.model.set_alarm(id, Deadline::NONE);
            self.ring(id);
        }
    }
}
