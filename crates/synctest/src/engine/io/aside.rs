//! Descriptors that belong to the test runner, and have nothing to do with the test.

use super::descriptors::{Descriptors, EndpointId};

impl Descriptors {
    /// While an endpoint of the outside is set aside, it holds no clock and wakes no thread.
    pub fn set_aside(&mut self, id: EndpointId, is_aside: bool) {
        self.set_outside(id, !is_aside);
        if is_aside {
            self.unwatch(id);
        } else {
            self.watch(id);
        }
    }
}
