//! One part of the engine, lent out together with the model.

use crate::model::Model;
use std::ops::{Deref, DerefMut};

/// A part's methods that wake threads or read the clock are on this, so callers need not pass the model.
pub struct Part<'a, T> {
    pub(super) state: &'a mut T,
    pub(super) model: &'a mut Model,
}

impl<T> Deref for Part<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.state
    }
}

impl<T> DerefMut for Part<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        self.state
    }
}
