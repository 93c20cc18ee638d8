use super::*;
use crate::model::NEVER;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

/// A running first process with id 100, and idle children with ids from 101.
fn table(children: u32) -> Box<Table> {
    let table = Table::new();
    for index in 0..=children {
        let place = table.reserve(100, index, 0).unwrap();
        table[place].id.store(100 + index as i32, SeqCst);
        table.set_status(place, if place == FIRST { Status::Running } else { Status::Idle });
    }
    table
}

#[test]
fn processes_run_in_the_order_in_which_they_became_ready() {
    let table = table(3);
    [3, 1, 2, 3].into_iter().for_each(|place| table.rouse(place, 0));
    let order = std::iter::from_fn(|| {
        let next = table.choose(FIRST, &table.others(FIRST), 0, false)?;
        table.go_idle(next);
        Some(next)
    });
    assert_eq!(order.collect::<Vec<_>>(), [3, 1, 2]);
}

#[test]
fn seeds_choose_every_process_that_is_ready_and_no_other() {
    let choices = |may_stay| -> BTreeSet<_> {
        let table = table(3);
        [1, 3].into_iter().for_each(|place| table.rouse(place, 0));
        (1..50).map(|seed| table.choose(FIRST, &table.others(FIRST), seed, may_stay)).collect()
    };
    assert_eq!(choices(false), [Some(1), Some(3)].into());
    assert_eq!(choices(true), [None, Some(1), Some(3)].into());
}

#[test]
fn only_the_deadlines_of_idle_processes_stop_the_clock() {
    let table = table(3);
    (1..=3).for_each(|place| table.describe(place, 0, u64::from(place)));
    table.set_status(1, Status::Stopped);
    assert_eq!(table.others(FIRST).deadline, 2);
    table.rouse_due(FIRST, 2);
    let others = table.others(FIRST);
    assert_eq!((others.next, others.ready, others.deadline), (Some(2), 1, 3));
    table.remove(3);
    assert_eq!(table.others(FIRST).deadline, NEVER);
}

#[test]
fn news_that_comes_while_a_process_runs_keeps_it_from_going_idle() {
    let table = table(0);
    table.rouse(FIRST, news::WAKE);
    table.go_idle(FIRST);
    assert_eq!((table[FIRST].status(), table[FIRST].take_news()), (Status::Ready, news::WAKE));
}

#[test]
fn a_fate_is_announced_only_if_the_tree_is_sure_to_find_it() {
    let table = table(1);
    let of_end_and_stop = |id| [true, false].map(|ended| table.will_announce_fate(id, ended));
    assert_eq!([101, 999].map(of_end_and_stop), [[false; 2]; 2]);
    table.rouse(1, 0);
    assert_eq!(of_end_and_stop(101), [true, false]);
    table[1].expect(fate::STOPPING);
    assert_eq!(of_end_and_stop(101), [true, true]);
}

#[test]
fn a_baton_that_has_been_taken_cannot_be_handed_on() {
    let table = table(2);
    let old = table.baton();
    let taken = table.move_baton(old, 1).unwrap();
    table.move_baton(taken, FIRST).unwrap();
    assert_eq!(table.move_baton(old, 2), None);
}

#[test]
fn a_jump_fails_once_the_clock_has_moved() {
    let clock = SharedClock::default();
    assert!(clock.jump(0, 5));
    assert_eq!((clock.advance(6), clock.advance(2)), (6, 6));
    assert!(!clock.jump(5, 100));
}

#[test]
fn a_sweep_goes_from_young_to_old_whatever_the_places() {
    let (table, sweep) = (table(3), Sweep::default());
    table.remove(1);
    let youngest = table.reserve(100, 4, 0).unwrap();
    table.set_status(youngest, Status::Idle);
    sweep.begin_at(&table, youngest);
    table.remove(2);
    let order = std::iter::from_fn(|| {
        let looker = sweep.next(&table)?;
        sweep.pass(&table, looker);
        Some(looker.place)
    });
    assert_eq!(order.collect::<Vec<_>>(), [1, 3, FIRST]);
}

#[test]
fn a_look_does_not_count_if_a_younger_process_has_left_meanwhile() {
    let (table, sweep) = (table(2), Sweep::default());
    sweep.begin_at(&table, 1);
    let looker = sweep.next(&table).unwrap();
    sweep.begin_at(&table, 2);
    table.remove(2);
    sweep.pass(&table, looker);
    assert_eq!(sweep.next(&table).map(|looker| looker.place), Some(1));
}
