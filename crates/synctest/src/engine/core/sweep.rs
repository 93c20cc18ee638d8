//! This process's part in the tree's [sweep](crate::model::tree::Sweep) for descendants that are outside.

use super::world::World;
use crate::event::Hold;
use crate::model::tree::{Status, Table, news, standing};
use crate::sys::{children, processes};

impl World {
    /// Looks for children that are outside. If it is this process's turn and it has none, the sweep goes on.
    pub(super) fn look_for_outsiders(&mut self) {
        let Some((page, own)) = self.live_tree().map(|tree| (tree.page, tree.place)) else {
            return;
        };
        let looker = page.sweep.next(&page.table).filter(|looker| looker.place == own);
        self.outside.look_for_children();
        if let Some(looker) = looker.filter(|_| !self.outside.has_outside_children()) {
            page.sweep.pass(&page.table, looker);
        }
    }

    /// Called before the clock moves, with this process's own hold. Unless that stops the clock anyway,
    /// the next process is made to look first. Returns the hold that stands.
    pub(super) fn sweep(&mut self, hold: Option<Hold>) -> Option<Hold> {
        let Some((page, own)) = self.live_tree().map(|tree| (tree.page, tree.place)) else {
            return hold;
        };
        let table = &page.table;
        while let Some(looker) = page.sweep.next(table) {
            let (place, process) = (looker.place, &table[looker.place]);
            if hold.is_some() && !self.is_out_of_patience() {
                break;
            }
            if process.status() == Status::Stopped {
                match outsider_of_stopped(table, process.id()) {
                    Some(child) => return Some(Hold::Child(child)),
                    None => page.sweep.pass(table, looker),
                }
                continue;
            }
            // One that has found such a child keeps its turn until that has ended.
            let its_hold =
                if place == own { hold } else { page.hold_of(place, standing::ANY_HOLD) };
            if !matches!(its_hold, Some(Hold::Child(_))) {
                if place == own || process.status() != Status::Running {
                    self.outside.note_change();
                }
                table.rouse(place, news::OUTSIDE);
            }
            break;
        }
        hold
    }
}

/// A living child of a stopped process that is outside. Zero means that there may be one.
fn outsider_of_stopped(table: &Table, process: i32) -> Option<i32> {
    let Some(all) = children::of_stopped(process) else {
        return (!processes::has_ended(process, 0)).then_some(0);
    };
    let is_outsider = |&child: &i32| table.find(child).is_none() && !processes::has_ended(child, 0);
    // One that has ended since the list was read may have left orphans to the process.
    let has_changed = || children::of_stopped(process).is_none_or(|again| *again != *all);
    all.iter().copied().find(is_outsider).or_else(|| has_changed().then_some(0))
}
