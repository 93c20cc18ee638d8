//! Which process goes next: as the seed draws, or as a list of switches says.

use super::handle::Handle;
use super::journal;
use crate::model::Point;
use crate::model::tree::{Place, Status};
use std::sync::atomic::Ordering::SeqCst;

/// Chooses among the processes that are ready. At a `point`, the choice may also be to go on.
pub fn next_process(handle: &mut Handle, point: Option<Point>) -> Option<Place> {
    let tree = handle.world.tree.as_mut()?;
    let (others, own, page) = (*tree.others(), tree.place, tree.page);
    let (table, may_stay) = (&page.table, point.is_some());
    let drawn = table.choose(own, &others, page.settings.seed.load(SeqCst), may_stay);
    if others.ready + u32::from(may_stay) < 2 {
        return drawn;
    }
    handle.model.has_chosen = true;
    let number = |place: Place| table[place].number.load(SeqCst);
    let Some((at, script)) = handle.model.visit_between_processes(point) else { return drawn };
    let plain = others.next.filter(|_| !may_stay);
    let chosen = match script {
        None => drawn,
        Some(script) => script.wanted(at).map_or(plain, |to| {
            let is_wanted = |&place: &Place| {
                place != own && table[place].status() == Status::Ready && number(place) == to
            };
            table.places().find(is_wanted).or(others.next)
        }),
    };
    if let Some(place) = chosen.filter(|_| chosen != plain) {
        handle.model.take_switch(at, point, number(place));
        journal::note_switch(handle);
    }
    chosen
}
