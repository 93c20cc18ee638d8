//! How a process of a tree gives up the baton and gets it back.

use super::choosing::next_process;
use super::handle::Handle;
use super::state::Engine;
use super::{real_time, survey};
use crate::engine::tree::{Tree, Waited};
use crate::event::Hold;
use crate::model::tree::{FIRST, Place, Status, Table, fate, news};
use crate::model::{NEVER, Passage, Point, Step, Surroundings};
use crate::sys::children::Change;
use crate::sys::kernel;
use std::sync::atomic::Ordering::SeqCst;

/// The bubble must have a tree.
#[inline(always)]
fn tree(engine: &mut Engine) -> &mut Tree {
    let Some(tree) = &mut engine.world.tree else { unreachable!("the bubble has no tree") };
    tree
}

/// Leaves in the page all that the next holder needs of this process's model.
pub fn share(engine: &mut Engine) {
    let Engine { world, model, config, account, .. } = engine;
    let Some(tree) = world.live_tree() else { return };
    let page = tree.page;
    page.clock.store(model, tree.is_first());
    if tree.is_first() {
        page.settings.store(config, account.origin());
        page.search.steer(&config.steering);
    } else {
        page.search.tell(model);
        page.journal.add_events(model, &tree.command);
        if let (Some(hold), None) = (model.unrepeatable, page.unrepeatable.get()) {
            page.unrepeatable.set(hold);
        }
    }
}

/// Says how this process stands, before it sends a signal that may stop it.
pub fn describe(engine: &mut Engine) {
    if let Some(&mut Tree { page, place, .. }) = engine.world.live_tree() {
        page.table.describe(place, standing(engine), NEVER);
    }
}

/// Hands the baton to another process. This one then has that status and standing.
fn hand_over(engine: &mut Engine, status: Status, standing: u32, to: Place) {
    share(engine);
    let deadline = if status == Status::Running { NEVER } else { engine.model.own_deadline() };
    let tree = tree(engine);
    let (page, place) = (tree.page, tree.place);
    page.table.describe(place, standing, deadline);
    match status {
        Status::Idle => page.table.go_idle(place),
        _ => page.table.set_status(place, status),
    }
    tree.hand_baton(to);
}

fn standing(engine: &mut Engine) -> u32 {
    engine.world.standing(&mut engine.model)
}

/// Whether the tree will have this process run for the cause of a signal. If it made itself ready
/// sooner, its place in the order would depend on the kernel's speed.
fn is_foreseen(table: &Table, info: libc::siginfo_t) -> bool {
    let change = Change(info);
    info.si_signo == libc::SIGCHLD
        && info.si_code > 0
        && table.will_announce_fate(change.child(), change.is_exit())
}

/// Waits until the baton is this process's, or the tree has ended.
fn regain(handle: &mut Handle) {
    let (carrier, mut waited) = (handle.carrier, Waited::default());
    let &mut Tree { page, place, .. } = tree(handle);
    // The first process has the notices to give, so its watchdog stays awake.
    carrier.set_parked(place != FIRST);
    tree(handle).linger();
    loop {
        let bell = page.table[place].bell.load(SeqCst);
        if page.is_over.load(SeqCst) || !tree(handle).is_listed() {
            return outlive(handle);
        }
        if page.table.baton().holder() == place {
            match page.visitor.load(SeqCst).checked_sub(1) {
                Some(visitor) if visitor != place => answer_visit(handle, visitor),
                _ => return receive(handle),
            }
            continue;
        }
        // The status is read last, since an announcement makes this process ready before it is over.
        if carrier.has_caught_any(|info| !is_foreseen(&page.table, info))
            && page.table[place].status() == Status::Idle
        {
            tree(handle).rouse(place, news::LOOK);
        }
        let mut slow = None;
        carrier.while_waiting(|| slow = tree(handle).await_baton(bell, &mut waited));
        if let Some(holder) = slow {
            real_time::notice_if_overdue(handle, Hold::Process(holder));
        }
    }
}

/// Takes in what has happened while another process had the baton.
fn receive(engine: &mut Engine) {
    let Engine { world, model, account, .. } = engine;
    let Some(tree) = &mut world.tree else { return };
    let page = tree.page;
    page.visitor.store(0, SeqCst);
    tree.accept_baton();
    page.clock.load(model, tree.is_first());
    if tree.is_first() {
        page.journal.take_events(model);
        page.search.hear(model);
    } else {
        account.set_origin(page.settings.origin.load(SeqCst));
    }
    if let Some(hold) = page.unrepeatable.get() {
        model.note_unrepeatable(hold);
    }
    model.stir();
    world.descriptors.look_again();
    world.signals.remind_readers();
    world.hear(model);
}

/// The tree has ended, or this process has left it. The process goes on at real speed.
pub fn outlive(engine: &mut Engine) {
    let tree = tree(engine);
    let page = tree.page;
    tree.is_over = true;
    page.clock.catch_up(&mut engine.model);
    engine.model.outlive_tree();
    engine.account.set_origin(match page.is_over.load(SeqCst) {
        true => page.settings.origin.load(SeqCst),
        false => kernel::real_now().wrapping_sub(engine.model.now()),
    });
}

/// Another process has lent the baton to this one, to see that it lives or to have it described.
fn answer_visit(handle: &mut Handle, visitor: Place) {
    let page = tree(handle).page;
    if page.is_reporting.load(SeqCst) {
        page.journal.set_threads(&survey::own_threads_for_first(handle));
    }
    tree(handle).return_baton(visitor);
}

/// Lends the baton to an idle or ready process, which hands it straight back. By then that process has
/// joined, or has ended or stopped if a signal was going to make it.
pub fn visit(handle: &mut Handle, place: Place) {
    share(handle);
    let tree = tree(handle);
    if tree.has_baton() && matches!(tree.page.table[place].status(), Status::Idle | Status::Ready) {
        tree.page.visitor.store(tree.place + 1, SeqCst);
        tree.hand_baton(place);
        await_turn(handle);
    }
}

/// Gives a new process a moment to reach the library, and returns whether it has. Unlike a visit, this
/// lets the caller go on while the process sets itself up.
pub fn await_arrival(engine: &mut Engine, place: Place) -> bool {
    let (carrier, mut has_arrived) = (engine.carrier, false);
    carrier.while_waiting(|| has_arrived = tree(engine).await_arrival(place));
    has_arrived
}

/// [`regain`], for a thread that then goes on running.
pub fn await_turn(handle: &mut Handle) {
    regain(handle);
    handle.carrier.set_parked(false);
}

/// Gets the baton, if the bubble has a tree and this process is running without it.
pub fn ensure(handle: &mut Handle) {
    let Some(tree) = handle.world.live_tree().filter(|tree| !tree.has_baton()) else { return };
    tree.ask_for_baton();
    await_turn(handle);
}

/// Takes a step of the rule by letting another process run. Returns false if none is to.
///
/// Only the first process waits in real time or fails, since it has the notices and the report to give.
#[cold]
pub fn take(handle: &mut Handle, step: Step) -> bool {
    let engine = &mut **handle;
    let Some(tree) = engine.world.live_tree() else { return false };
    if !tree.has_baton() {
        tree.ask_for_baton();
        regain(handle);
        return true;
    }
    if step == Step::Pause(Hold::Traffic) || tree.trouble != 0 {
        return false;
    }
    if step != Step::HandOver && engine.world.poll_others(&mut engine.model) {
        return true;
    }
    let tree = self::tree(engine);
    let first = (tree.page.table[FIRST].status() == Status::Idle).then_some(FIRST);
    if tree.others().ready == 0 && first.is_none() {
        return step == Step::HandOver;
    }
    let standing = standing(engine);
    // A choice uses up one of the seed's draws, so it is made only if the baton is sure to move.
    if !engine.world.is_stale()
        && let Some(next) = next_process(handle, None).or(first)
    {
        hand_over(handle, Status::Idle, standing, next);
        regain(handle);
    }
    true
}

/// Called when the rule has found a thread to run, in a bubble with a tree.
#[cold]
pub fn resume(engine: &mut Engine) {
    engine.carrier.set_parked(false);
    count_step(engine, false);
}

/// Counts a hand-over or the start of a process. Past the tree's allowance of those, the clock keeps up
/// with real time until the next jump.
pub fn count_step(engine: &mut Engine, is_start: bool) {
    let Engine { world, model, .. } = engine;
    let Some(page) = world.live_tree().map(|tree| tree.page) else { return };
    if !page.clock.count_step(model, is_start) {
        return page.loop_origin.store(0, SeqCst);
    }
    if model.release_idlers() {
        return;
    }
    let origin = kernel::real_now().wrapping_sub(model.now());
    let first =
        page.loop_origin.compare_exchange(0, origin, SeqCst, SeqCst).err().unwrap_or(origin);
    let lag = (origin.wrapping_sub(first) as i64).max(0) as u64;
    if model.pass(lag, Passage::Real(Hold::BusyLoop), world) == Step::Fail {
        page.table.rouse(FIRST, news::LIMIT);
    }
}

/// Whether another process is ready to run, and this one is keeping it from that.
pub fn is_wanted(engine: &mut Engine) -> bool {
    let Some(tree) = engine.world.live_tree() else { return false };
    if !tree.has_baton() {
        return !tree.is_apart || tree.page.table.baton().holder() == tree.place;
    }
    engine.world.poll_others(&mut engine.model);
    self::tree(engine).others().ready != 0
}

/// Lets the processes that are ready go first. At a `point`, a seed chooses whether to.
#[cold]
pub fn give_way(handle: &mut Handle, point: Option<Point>) {
    if !is_wanted(handle) {
        return;
    }
    if !tree(handle).has_baton() {
        return ensure(handle);
    }
    if let Some(next) = next_process(handle, point) {
        let standing = standing(handle);
        hand_over(handle, Status::Ready, standing, next);
        await_turn(handle);
        count_step(handle, false);
    }
}

/// The current thread is computing. In a run that is not to replay, it can do that without the baton.
pub fn run_apart(engine: &mut Engine) {
    let must_replay = engine.config.entropy.is_some();
    let Some(tree) = engine.world.live_tree() else { return };
    if must_replay || tree.page.settings.has_entropy.load(SeqCst) || !tree.has_baton() {
        return;
    }
    // The program that an exec starts expects to find the baton here.
    if tree.own().fate() & fate::STARTING != 0 {
        return;
    }
    let table = &tree.page.table;
    engine.world.poll_others(&mut engine.model);
    let idle = || table.places().find(|&place| table[place].status() == Status::Idle);
    if let Some(next) = self::tree(engine).others().next.or_else(idle) {
        hand_over(engine, Status::Running, 0, next);
        (self::tree(engine).is_apart, engine.model.elsewhere.is_running) = (true, true);
    }
}

/// A process other than the first cannot go on. It has the first fail, and then ends with the rest.
pub fn fail_in_child(handle: &mut Handle, reason: &str) -> ! {
    ensure(handle);
    if let Some(tree) = handle.world.live_tree() {
        tree.page.journal.set_reason(reason);
        tree.rouse(FIRST, news::FAILURE);
    }
    while let Some(tree) = handle.world.live_tree() {
        tree.own().take_news();
        tree.page.table.describe(tree.place, 0, NEVER);
        tree.page.table.set_status(tree.place, Status::Idle);
        tree.hand_baton(FIRST);
        regain(handle);
    }
    kernel::exit(101)
}
