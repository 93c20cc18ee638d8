//! How processes come into a bubble's tree, and how they leave it.

use super::bubble::start;
use super::gate::leave;
use super::ownership::owns_carrier;
use crate::engine::carrier::{Carrier, watchdog};
use crate::engine::core::{Engine, Handle, Process, baton, stop};
use crate::engine::io::{protect, unprotect};
use crate::engine::tree::{self, Links, Page, Tree};
use crate::engine::{orphans, outside};
use crate::event::{EventKind, ThreadNumber};
use crate::model::tree::{FIRST, Place, Status, fate, news};
use crate::model::{Point, ROOT};
use crate::report::Cause;
use crate::sys::actions::Action;
use crate::sys::{kernel, processes, traps};
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use synctest_options::Children;

/// What a process needs to find its place in a tree.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub links: Links,
    pub place: Place,
    pub number: ThreadNumber,
}

static ON_JOINING: OnceLock<fn()> = OnceLock::new();

/// Names what is to be done when this process becomes part of a tree.
pub fn on_joining(prepare: fn()) {
    _ = ON_JOINING.set(prepare);
}

/// Whether a child that the current thread starts is to be in the bubble, if it can be.
pub fn takes_children(engine: &Engine) -> bool {
    engine.config.children == Children::Inside
        && !engine.world.outside.is_process_shared()
        && !cfg!(sanitizer)
        && !*traps::UNDER_VALGRIND
}

/// The descriptors of the bubble's tree, if it has one.
pub fn links(engine: &Engine) -> Option<Links> {
    engine.world.tree.as_ref().map(|tree| tree.links)
}

pub fn page(engine: &Engine) -> Option<&'static Page> {
    engine.world.tree.as_ref().map(|tree| tree.page)
}

pub fn has_alarms(engine: &Engine) -> bool {
    !engine.world.alarms.is_empty()
}

/// Makes this process the first of a tree, if the machine allows. New programs will preload `library`.
pub fn plant(handle: &mut Handle, library: Option<&CStr>) {
    let Some((page, links)) = handle.world.tree.is_none().then(|| Links::create(library)).flatten()
    else {
        return;
    };
    page.id.store(handle.world.descriptors.network_secret(), SeqCst);
    page.calendars[0].set(handle.model.calendar_origin());
    page.calendars
        .iter()
        .zip(handle.model.calendars.iter())
        .for_each(|(to, &origin)| to.set(origin));
    page.table.reserve(processes::parent_id(), 0, 0);
    page.note_id(FIRST, kernel::process_id());
    page.table[FIRST].stop_expecting(fate::STARTING);
    // A child that is outside may be running already.
    page.news_owed
        .store(if handle.outside().has_outside_children() { news::OUTSIDE } else { 0 }, SeqCst);
    handle.world.descriptors.note_foreign(page, links.all());
    handle.world.files.move_to(&page.files);
    let mut buffer = [0; 256];
    let command = processes::command_of(kernel::process_id(), &mut buffer);
    attach(handle, page, Ticket { links, place: FIRST, number: 0 }, command);
    baton::share(handle);
    baton::await_turn(handle);
}

fn attach(handle: &mut Handle, page: &'static Page, ticket: Ticket, command: &[u8]) {
    ON_JOINING.get().into_iter().for_each(|prepare| prepare());
    ticket.links.all().into_iter().for_each(protect);
    let mut tree = Tree::new(page, ticket.links, ticket.place, ticket.number);
    tree.set_command(command);
    handle.world.join_tree(tree);
    tree::note_membership(Some((page, ticket.place)));
}

/// Finds a place for a child that the current thread is about to start. [`started`] must follow.
pub fn reserve(handle: &mut Handle) -> Option<Ticket> {
    baton::ensure(handle);
    let (page, links) = (page(handle)?, links(handle)?);
    let number = handle.model.number_child();
    let place = match page.table.reserve(kernel::process_id(), number, handle.model.host().into()) {
        // Once the tree has ended, a child needs only its clock.
        _ if page.is_over.load(SeqCst) => FIRST + 1,
        Some(place) => place,
        None => {
            let (what, needs) = ("a child process", "one of the 4,096 places that a bubble has");
            handle.fail(Cause::Unsupported { thread: handle.model.number(), what, needs });
            return None;
        }
    };
    page.has_grandchildren.fetch_or(handle.is_child(), SeqCst);
    baton::share(handle);
    handle.world.before_child();
    orphans::note_starting();
    Some(Ticket { links, place, number })
}

/// The start of a child has ended, and has given this id if it has succeeded.
pub fn started(handle: &mut Handle, ticket: &Ticket, child: Option<i32>) {
    orphans::note_started(child);
    baton::ensure(handle);
    let Some(page) = handle.world.live_tree().map(|tree| tree.page) else { return };
    let Some(child) = child else {
        handle.model.record_for(ticket.number, EventKind::Ended);
        return page.table.set_status(ticket.place, Status::Vacant);
    };
    page.note_id(ticket.place, child);
    page.table.change(ticket.place, Status::Reserved, Status::Ready);
    // Until the child has joined, it closes descriptors at a pace of its own.
    if handle.model.may_replay() && !baton::await_arrival(handle, ticket.place) {
        baton::visit(handle, ticket.place);
    }
    baton::count_step(handle, true);
    handle.offer_switch();
}

/// Puts the calling thread, which is its process's main one, in the bubble that it has a ticket for.
/// Returns `None` if the tree has given up on the process, or never knew of it.
fn enter_tree(page: &'static Page, ticket: Ticket, command: &[u8]) -> Option<Handle> {
    let (own, id) = (&page.table[ticket.place], kernel::process_id());
    if !page.is_over.load(SeqCst) {
        let is_own = own.number.load(SeqCst) == ticket.number && [0, id].contains(&own.id());
        if !is_own || !own.stop_expecting(fate::STARTING) {
            return None;
        }
        page.note_id(ticket.place, id);
        tree::ring(&page.table[page.table.baton().holder()]);
    }
    let mut config = page.settings.for_child(ticket.number);
    config.steering = page.search.steering_for(ticket.number);
    let mut handle = start(&config, Process::Child, page.clock.now(), None);
    handle.is_ambient = true;
    handle.model.become_child(ticket.number, own.host.load(SeqCst) as u16);
    handle.tasks.ignore();
    attach(&mut handle, page, ticket, command);
    let engine = &mut *handle;
    engine.world.take_calendar(&mut engine.model, false);
    Some(handle)
}

/// Called before `main` of a program that has been given a ticket. Returns whether it is in the bubble.
pub fn join(ticket: Ticket, command: &[u8]) -> bool {
    let Some(page) = Page::open(ticket.links.page) else { return false };
    ticket.links.set_inheritable(false);
    let Some(mut handle) = enter_tree(page, ticket, command) else { return false };
    baton::await_turn(&mut handle);
    leave(handle);
    true
}

/// As [`join`], for the first process after an exec. It is in its bubble already.
pub fn rejoin(handle: &mut Handle, ticket: Ticket, command: &[u8]) {
    if let Some(page) = Page::open(ticket.links.page) {
        ticket.links.set_inheritable(false);
        page.table[FIRST].stop_expecting(fate::STARTING);
        attach(handle, page, ticket, command);
        baton::await_turn(handle);
    }
}

/// As [`join`], for a program that cannot. The tree would otherwise wait for it.
pub fn decline(ticket: Ticket) {
    let Some(page) = Page::open(ticket.links.page) else { return };
    if page.table[ticket.place].stop_expecting(fate::STARTING) {
        page.note_id(ticket.place, kernel::process_id());
        tree::depart(page, ticket.place);
    }
    ticket.links.close();
}

/// What the child of a fork takes over from the thread that forks.
pub struct Inheritance {
    pub ticket: Ticket,
    page: &'static Page,
    command: tree::Command,
    readable: u64,
    alternate_stack: libc::stack_t,
}

/// [`reserve`], for a fork.
pub fn reserve_fork(handle: &mut Handle) -> Option<Inheritance> {
    let ticket = reserve(handle)?;
    let (readable, alternate_stack) =
        (handle.signals().readable(), handle.signals().alternate_stack());
    let Tree { page, command, .. } = *handle.world.tree.as_ref()?;
    Some(Inheritance { ticket, page, command, readable, alternate_stack })
}

/// Called in the child of a fork, once that is out of its parent's engine.
pub fn join_after_fork(inheritance: &Inheritance) {
    let Some(mut handle) = enter_tree(inheritance.page, inheritance.ticket, &inheritance.command)
    else {
        return;
    };
    if inheritance.readable != 0 {
        handle.signals().note_reader(inheritance.readable);
    }
    // SAFETY: the thread has set this stack, and a fork keeps it mapped.
    unsafe { handle.signals().set_alternate_stack(inheritance.alternate_stack) };
    baton::await_turn(&mut handle);
    leave(handle);
}

/// Called before an exec of a program that will join. Until it has, it keeps the baton.
pub fn before_exec(handle: &mut Handle) -> Option<Ticket> {
    baton::ensure(handle);
    let has_outsiders = handle.outside().has_outside_children();
    baton::share(handle);
    let tree = handle.world.tree.as_ref()?;
    if !tree.is_over {
        tree.own().expect(fate::STARTING);
        tree.owe_news(if has_outsiders { news::OUTSIDE } else { 0 });
    }
    tree.links.set_inheritable(true);
    Some(Ticket { links: tree.links, place: tree.place, number: tree.number() })
}

/// The exec has failed.
pub fn after_exec(handle: &mut Handle) {
    if let Some(tree) = &handle.world.tree {
        tree.links.set_inheritable(false);
        if !tree.is_over {
            tree.own().stop_expecting(fate::STARTING);
        }
    }
}

/// Takes this process out of its tree, as before an exec of a program that cannot join.
pub fn depart(handle: &mut Handle) {
    baton::ensure(handle);
    baton::share(handle);
    if let Some(tree) = handle.world.live_tree() {
        tree::depart(tree.page, tree.place);
        tree::note_membership(None);
        baton::outlive(handle);
    }
}

/// A child is about to do something that it cannot do in a bubble, such as to enter a new namespace. If
/// it has one thread, it leaves the bubble for good, and this returns true.
pub fn leave_bubble(handle: &mut Handle) -> bool {
    if !handle.is_child() || !owns_carrier(handle) || handle.model.current != ROOT {
        return false;
    }
    depart(handle);
    stop(handle);
    Carrier::release();
    watchdog::stop();
    true
}

/// The process is about to trace `target`, or to be traced if there is none. A tracer must act while its
/// target is stopped in the middle of its turn, so one of the two leaves the tree.
pub fn before_tracing(handle: &mut Handle, target: Option<i32>) {
    baton::ensure(handle);
    let Some(page) = handle.world.live_tree().map(|tree| tree.page) else { return };
    match target.map(|target| page.table.find(target)) {
        Some(None) => {}
        Some(Some(place)) if place != FIRST => tree::depart(page, place),
        _ if handle.is_child() && !leave_bubble(handle) => depart(handle),
        _ => {}
    }
}

/// Called when a terminal is closed, which may hang up the processes on its other side.
pub fn note_hang_up(handle: &mut Handle) {
    handle.world.live_tree().into_iter().for_each(|tree| tree.owe_news(news::LOOK));
}

/// Called when the process is about to exit. The end of the first is the end of the tree.
pub fn before_exit(handle: &mut Handle) {
    if !handle.is_child() {
        if handle.outside().has_children() {
            handle.world.descriptors.leave_network_behind();
        }
        let engine = &mut **handle;
        return engine.world.end_tree(&mut engine.model);
    }
    baton::ensure(handle);
    if handle.model.is_seeded() && handle.world.live_tree().is_some_and(|tree| !tree.is_exiting) {
        baton::give_way(handle, Some(Point::CALL));
    }
    if handle.world.live_tree().is_some_and(|tree| !std::mem::replace(&mut tree.is_exiting, true)) {
        handle.model.record(EventKind::Ended);
        // Another process may wait for a timerfd that this one has set.
        let engine = &mut **handle;
        engine.world.hand_back(&mut engine.model);
        baton::share(handle);
        handle.world.tree.iter().for_each(Tree::warn_of_exit);
    }
}

/// Who a signal is for, as kill(2) takes it.
fn is_target(target: i32, process: i32) -> bool {
    match target {
        1.. => process == target,
        -1 => true,
        0 => crate::sys::children::group_of(process) == crate::sys::children::group_of(0),
        _ => crate::sys::children::group_of(process) == target.wrapping_neg(),
    }
}

/// Runs `send`, which sends `signal` to `target`, and has the processes of the tree that get it run.
pub fn signalling<T>(handle: &mut Handle, target: i32, signal: i32, send: impl FnOnce() -> T) -> T {
    baton::ensure(handle);
    before_signal(handle, signal);
    let Some(tree) = handle.world.live_tree() else { return send() };
    let (table, own) = (&tree.page.table, tree.place);
    let is_alive = |&place: &Place| table[place].id() > 0 && is_target(target, table[place].id());
    let targets: crate::heap::List<Place> = table.places().filter(is_alive).collect();
    for &place in targets.iter() {
        table[place].expect(fate_of(signal));
        table.rouse(place, news::LOOK);
    }
    let result = send();
    baton::ensure(handle);
    // Until a signal has had its effect, the process ends or stops at a pace of its own.
    for &place in targets.iter().filter(|&&place| place != own) {
        if handle.model.may_replay() && handle.world.live_tree().is_some() {
            baton::visit(handle, place);
        }
    }
    result
}

/// Leaves in the page what the others need if the signal ends or stops this process.
fn before_signal(handle: &mut Handle, signal: i32) {
    baton::share(handle);
    if fate_of(signal) & fate::STOPPING != 0 {
        baton::describe(handle);
    }
}

fn fate_of(signal: i32) -> u32 {
    match signal {
        libc::SIGKILL => fate::SIGNALLED | fate::EXITING,
        libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => {
            fate::SIGNALLED | fate::STOPPING
        }
        _ => fate::SIGNALLED,
    }
}

/// Runs `send`, by which the process sends itself `signal`. That may end or stop it on the spot.
pub fn signalling_self(handle: &mut Handle, signal: i32, send: impl FnOnce(&mut Handle)) {
    let action = Action::of(signal);
    if handle.world.live_tree().is_none() || action.is_handled() || action.ignores(signal) {
        return send(handle);
    }
    baton::ensure(handle);
    before_signal(handle, signal);
    if let Some(tree) = handle.world.live_tree() {
        tree.own().expect(fate_of(signal));
        tree.warn_of_exit();
    }
    send(handle);
    baton::ensure(handle);
    if let Some(tree) = handle.world.live_tree().filter(|tree| !tree.is_exiting) {
        tree.own().stop_expecting(fate::EXITING);
    }
}

/// Moves a descriptor of the tree's to a number from `least` on, if the program wants the one it has.
pub fn vacate(handle: &mut Handle, fd: i32, least: i32) {
    if let Some(moved) = handle.world.tree.as_mut().and_then(|tree| tree.links.vacate(fd, least)) {
        unprotect(fd);
        protect(moved);
        let events = links(handle).map(|links| links.events);
        handle.world.descriptors.set_tree_watcher(events);
    }
}

/// Called in the child of any fork. Nothing that is known about its parent's threads is true of it.
pub(super) fn forget_parent() {
    tree::note_membership(None);
    outside::forget_threads();
    orphans::forget();
}
