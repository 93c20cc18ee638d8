//! Carries a bubble into the programs that its processes start.
//!
//! Such a program gets the tree's descriptors, the library to preload, and a variable that says where
//! those are. It takes both variables out of its environment before `main`.

mod actions;
mod library;

use super::addresses;
use super::ambient::{program, timers};
use super::environment::{self, ORDERS, PRELOAD, Strings};
use super::protocol::Timer;
use super::protocol::wire::Wire;
use crate::engine::life::descendants::{self, Inheritance, Ticket};
use crate::engine::tree::{self, LAYOUT};
use crate::engine::{self, Place, with_engine};
use crate::heap;
use crate::model::tree::FIRST;
use crate::sys::{kernel, processes};
use actions::{Action, Actions};
use std::ffi::{CString, OsString, c_char};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

const TREE: &str = "SYNCTEST_TREE";

/// A program whose address space is limited to less than this has none to spare for the tree's page.
const ROOM: u64 = 8 * size_of::<tree::Page>() as u64;

/// Whether this program has been started by a process of a bubble, to be another of them.
pub fn is_expected() -> bool {
    // SAFETY: the C runtime keeps `environ` a valid list.
    unsafe { environment::find(environment::current(), TREE) }.is_some()
        && environment::orders().is_none()
}

/// The value of that variable.
struct Papers {
    /// The ticket's four descriptors, its place and its number.
    ticket: Vec<i32>,
    /// Whether the program is to have random addresses again, for what it starts outside.
    randomises: bool,
    /// What a process keeps across an exec, as [`Resume`](super::protocol::Resume) has it.
    timers: Vec<Timer>,
    children: Option<Vec<i32>>,
}

crate::__wire!(struct Papers { ticket, randomises, timers, children });

impl Papers {
    fn new(ticket: &Ticket) -> Self {
        let ticket =
            [&ticket.links.all()[..], &[ticket.place as i32, ticket.number as i32]].concat();
        // Random addresses would make runs with one seed differ.
        let is_fixed = with_engine(|handle| handle.entropy().is_seeded()) == Some(true);
        Self {
            ticket,
            randomises: is_fixed && addresses::are_random(),
            timers: Vec::new(),
            children: None,
        }
    }

    fn ticket(&self) -> Option<Ticket> {
        let [page, events, bell, library, place, number] = self.ticket[..] else { return None };
        let links = [page, events, bell, library].into();
        Some(Ticket { links, place: place as u32, number: number as u32 })
    }

    /// Runs `start` with the environment that a new program needs, in place of `list`.
    ///
    /// # Safety
    /// `list` is null or a valid list.
    unsafe fn hand_to<T>(
        &self,
        list: Strings,
        library: Option<i32>,
        start: impl FnOnce(Strings) -> T,
    ) -> T {
        let mut added = vec![environment::entry(TREE, &OsString::from_vec(self.encode()))];
        if let Some(library) = library {
            let mut libraries = library_path(library).into_os_string();
            // SAFETY: the caller's promise.
            if let Some(others) = unsafe { environment::find(list, PRELOAD) } {
                libraries.extend([":".as_ref(), others]);
            }
            added.push(environment::entry(PRELOAD, &libraries));
        }
        // SAFETY: the caller's promise.
        let list = unsafe { environment::with_entries(list, &added) };
        let randomise = |on| self.randomises.then(|| addresses::randomise(on));
        randomise(false);
        let (result, errno) = (start(list.as_ptr()), kernel::errno());
        randomise(true);
        kernel::set_errno(errno);
        result
    }
}

/// A process can open its own descriptor by this name, whichever user it has become.
fn library_path(fd: i32) -> PathBuf {
    format!("/proc/self/fd/{fd}").into()
}

/// Gives the calling thread's bubble a tree, if it is to have one. Returns whether it has.
pub fn prepare() -> bool {
    let state = |handle: &mut engine::Handle| {
        descendants::takes_children(handle).then(|| descendants::links(handle).is_some())
    };
    if with_engine(state) == Some(Some(false)) {
        let library = library::path();
        with_engine(|handle| descendants::plant(handle, library));
    }
    with_engine(state) == Some(Some(true))
}

/// Whether the program at `path` would join. One that is not there will not start at all.
///
/// # Safety
/// `list` is null or a valid list.
unsafe fn can_join(path: Option<&Path>, list: Strings) -> bool {
    let Some((Some(page), Some(links))) =
        with_engine(|handle| (descendants::page(handle), descendants::links(handle)))
    else {
        return false;
    };
    let Some(path) = path else { return true };
    let [user, effective_user, group, effective_group] = super::ambient::identity();
    // SAFETY: the caller's promise.
    let has_orders = unsafe { environment::find(list, ORDERS) }.is_some();
    // A program with orders starts a bubble of its own, and the loader distrusts one with two identities.
    if has_orders || (user, group) != (effective_user, effective_group) {
        return false;
    }
    let [library, program] = [&library_path(links.library), path]
        .map(|path| CString::new(path.as_os_str().as_bytes()).unwrap_or_default());
    let status = |_: &mut engine::Handle| {
        let is_possible = processes::address_limit() >= ROOM
            && kernel::may_read(&library)
            && kernel::may_read(&program);
        kernel::stat(libc::AT_FDCWD, &program).filter(|_| is_possible)
    };
    let Some(Some(file)) = with_engine(status) else { return false };
    let key = heap::key((
        file.st_dev,
        file.st_ino,
        file.st_ctime,
        file.st_ctime_nsec,
        file.st_size,
        user,
    ));
    let known = &page.joinable[key as usize % page.joinable.len()];
    let can_join = known.load(SeqCst) == key || program::refusal(path).is_none();
    if can_join {
        known.store(key, SeqCst);
    }
    can_join
}

/// Finds a place for the child of a fork, unless that is to be outside.
pub fn admit_fork() -> Option<Inheritance> {
    prepare().then(|| with_engine(descendants::reserve_fork))??
}

/// What `posix_spawn` needs to start a program in the bubble.
pub struct Admission {
    pub ticket: Ticket,
    actions: Vec<Action>,
}

impl Admission {
    /// Finds a place for the program, unless that is to be outside. `locate` finds it, given the
    /// folder that it starts in.
    ///
    /// # Safety
    /// The arguments are those of `posix_spawn`, for as long as the result is used.
    pub unsafe fn new(
        locate: impl FnOnce(&Path) -> Option<PathBuf>,
        actions: usize,
        list: Strings,
    ) -> Option<Self> {
        prepare().then_some(())?;
        // SAFETY: the caller's promise.
        let actions = unsafe { Actions::list(actions) };
        let folder: PathBuf = actions.iter().filter_map(Action::folder).collect();
        // SAFETY: the caller's promise.
        unsafe { can_join(locate(&folder).as_deref(), list) }.then_some(())?;
        let targets = || actions.iter().filter_map(Action::target);
        let ticket = with_engine(|handle| {
            let least = targets().max().unwrap_or(0) + 1;
            targets().for_each(|fd| descendants::vacate(handle, fd, least));
            descendants::reserve(handle)
        })??;
        Some(Self { ticket, actions: actions::keeping(ticket.links, actions) })
    }

    /// Runs `spawn` with the file actions and the environment that it is to use.
    ///
    /// # Safety
    /// `list` is null or a valid list.
    pub unsafe fn spawn<T>(&self, list: Strings, spawn: impl FnOnce(usize, Strings) -> T) -> T {
        let actions = Actions::of(&self.actions);
        let spawn = |list| spawn(&raw const actions as usize, list);
        // SAFETY: the caller's promise.
        unsafe { Papers::new(&self.ticket).hand_to(list, Some(self.ticket.links.library), spawn) }
    }
}

/// Calls `exec` with the environment that keeps this process in its tree, if it is in one and the new
/// program can join. Returns the error number that `exec` gives.
///
/// # Safety
/// `list` is null or a valid list.
pub unsafe fn carry_over(
    locate: impl FnOnce() -> Option<PathBuf>,
    list: Strings,
    exec: impl FnOnce(Strings) -> i32,
) -> i32 {
    if !tree::is_member() {
        return exec(list);
    }
    let Some(path) = locate().filter(|path| program::is_executable(path)) else {
        return exec(list);
    };
    if engine::place() == Place::Outside {
        tree::depart_from_any_thread();
        return exec(list);
    }
    let (is_child, has_alarms) =
        with_engine(|handle| (handle.is_child(), descendants::has_alarms(handle)))
            .unwrap_or_default();
    let timers = if is_child && has_alarms { timers::armed() } else { Vec::new() };
    // The first process can go on only under a command, which has seen to the library.
    // SAFETY: the caller's promise.
    let stays = unsafe {
        if is_child {
            can_join(Some(&path), list)
        } else {
            environment::find(list, ORDERS).is_some()
        }
    };
    let Some(ticket) = stays.then(|| with_engine(descendants::before_exec)).flatten().flatten()
    else {
        // Behind the gate, the timers are set in the kernel.
        with_engine(|handle| (descendants::depart(handle), timers.iter().for_each(timers::arm)));
        return exec(list);
    };
    let children = with_engine(|_| engine::orphans::to_carry_over()).flatten().filter(|_| is_child);
    let papers = Papers {
        timers,
        children: children.map(|children| children.to_vec()),
        ..Papers::new(&ticket)
    };
    // SAFETY: the caller's promise.
    let errno = unsafe { papers.hand_to(list, is_child.then_some(ticket.links.library), exec) };
    with_engine(descendants::after_exec);
    errno
}

/// Joins the tree whose papers this program has been given, if any.
///
/// # Safety
/// `main` has not begun, and `arguments` is its list of arguments.
pub unsafe fn before_main(arguments: *const *const c_char) {
    // SAFETY: the C runtime keeps `environ` a valid list.
    let Some(papers) = (unsafe { environment::find(environment::current(), TREE) }) else { return };
    let Some(papers) = Papers::decode(papers.as_bytes()) else { return };
    let Some(ticket) = papers.ticket() else { return };
    // The program may have a copy of synctest linked into it, which then does the work if it can.
    let is_first_copy = engine::is_first_copy();
    if !is_first_copy && engine::layout_of_first_copy() == LAYOUT {
        return;
    }
    // SAFETY: `main` has not begun, so the program has no threads that use its environment.
    unsafe { environment::restore(TREE, &library_path(ticket.links.library)) };
    if papers.randomises {
        addresses::randomise(true);
    }
    if !is_first_copy {
        return descendants::decline(ticket);
    }
    // SAFETY: the caller's promise.
    let command = unsafe { command(arguments) };
    if ticket.place == FIRST {
        with_engine(|handle| descendants::rejoin(handle, ticket, &command));
        return;
    }
    if let Some(children) = &papers.children {
        engine::orphans::resume(children);
    }
    if descendants::join(ticket, &command) {
        papers.timers.iter().for_each(timers::arm);
    }
}

/// The start of the command line, with no folder before the program's name.
///
/// # Safety
/// `arguments` is a valid list.
unsafe fn command(arguments: Strings) -> Vec<u8> {
    // SAFETY: the caller's promise.
    let mut words = unsafe { environment::entries(arguments) }.map(|word| word.to_bytes());
    let program = words.next().and_then(|path| path.rsplit(|&byte| byte == b'/').next());
    let words: Vec<_> = program.into_iter().chain(words).take(size_of::<tree::Command>()).collect();
    words.join(&b' ')
}
