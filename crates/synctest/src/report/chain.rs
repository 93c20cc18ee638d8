//! Reads a task's chain of `.await`s from the stack with which it began to wait.

use super::stack::{Frame, Owner, Stack};
use super::words::Plain;
use std::collections::BTreeMap;

/// The calls from a runtime's poll of a task down to one thing that it waits for.
#[derive(Debug)]
pub struct Chain<'a> {
    /// Innermost first.
    frames: Vec<Frame<'a>>,
    /// The return address of each frame.
    addresses: Vec<usize>,
    /// Whether a thread polls the task itself, in a `block_on`.
    pub is_blocked_on: bool,
}

impl<'a> Chain<'a> {
    /// `calls` are return addresses, innermost first, and `names` has the frames of each.
    pub fn new(calls: &[usize], names: &'a BTreeMap<usize, String>) -> Self {
        let (mut frames, mut addresses) = (Vec::new(), Vec::new());
        for &address in calls {
            frames.extend(names.get(&address).into_iter().flat_map(|text| Frame::parse(text)));
            addresses.resize(frames.len(), address);
        }
        let mut frames = Stack::of(frames).frames;
        let block_on = frames.iter().position(Frame::is_block_on);
        frames.truncate(block_on.map_or(usize::MAX, |index| index + 1));
        addresses.truncate(frames.len());
        Self { frames, addresses, is_blocked_on: block_on.is_some() }
    }

    /// Whether the task had gone past this wait when it began `later`, with no wake between them.
    ///
    /// An async function is at one `.await` at a time, so that is so if the two chains part in one. If
    /// they part in a combinator, as for `join!` and `select!`, the task waits for both.
    pub fn is_left_for(&self, later: &Self) -> bool {
        let pairs = self.addresses.iter().rev().zip(later.addresses.iter().rev());
        let shared = pairs.take_while(|(own, other)| own == other).count();
        let (Some(own), Some(other)) =
            (self.frames.iter().nth_back(shared), later.frames.iter().nth_back(shared))
        else {
            return false;
        };
        let caller = self.frames.get(self.frames.len() - shared);
        let is_poll_fn =
            |frame: &Frame<'_>| frame.place.is_some_and(|at| at.contains("/poll_fn.rs:"));
        let is_async = own.is_closure() && !caller.is_some_and(is_poll_fn);
        own.is_block_on() || (is_async && own.function == other.function)
    }

    /// The user's lines, innermost first. Failing that, the package whose task it is.
    pub fn places(&self) -> Vec<String> {
        let users = self.frames.iter().filter(|frame| frame.owner == Owner::User);
        let mut places: Vec<_> = users.map(Frame::describe).collect();
        places.dedup();
        if places.is_empty() {
            places.extend(self.package().map(|package| format!("in {}", Plain(package))));
        }
        places
    }

    pub fn is_users(&self) -> bool {
        self.frames.iter().any(|frame| frame.owner == Owner::User)
    }

    /// The line of the user's innermost `.await`, or else the package.
    pub fn line(&self) -> Option<&'a str> {
        let user = self.frames.iter().find(|frame| frame.owner == Owner::User);
        user.and_then(Frame::line).or_else(|| self.package())
    }

    /// What to call the task: its outermost function, without the path.
    pub fn name(&self) -> Option<&'a str> {
        let user = self.frames.iter().rfind(|frame| frame.owner == Owner::User);
        user.and_then(|frame| frame.name().rsplit("::").next()).or_else(|| self.package())
    }

    /// The outermost package but the runtime, if there is another.
    fn package(&self) -> Option<&'a str> {
        let mut packages = self.frames.iter().rev().filter_map(Frame::package);
        let runtime = packages.next()?;
        packages.find(|&package| package != runtime).or(Some(runtime))
    }

    /// The function or future of a library that the user's innermost `.await` is for.
    pub fn callee(&self) -> Option<&'a str> {
        let user = self.frames.iter().position(|frame| frame.owner == Owner::User)?;
        // A library's macro puts closures of its own in the user's function.
        let is_library = |frame: &&Frame<'_>| {
            let is_plumbing = frame.owner == Owner::System
                || (frame.owner == Owner::Synctest && !frame.function.contains("::api::"));
            !is_plumbing && frame.name() != self.frames[user].name()
        };
        let mut inwards = self.frames[..user].iter().rev().filter(is_library);
        let mut callee = inwards.next()?;
        // A future that wraps another, as `join!` and a timeout do, says less than the inner one.
        for inner in inwards {
            let wrapper = callee.self_type().unwrap_or_default();
            let is_future = inner.is_closure() || inner.function.ends_with("Future>::poll");
            let is_wrapped = wrapper.ends_with("<F>") || (wrapper.ends_with('>') && is_future);
            if !is_wrapped || inner.name() == callee.name() {
                break;
            }
            callee = inner;
        }
        // With line tables only, a function has no path, and `poll` alone would say nothing.
        let has_path =
            |name: &&str| name.split('<').next().is_some_and(|start| start.contains("::"));
        Some(callee.self_type().unwrap_or(callee.name())).filter(has_path)
    }
}

/// Those of a task's chains, oldest first, that say where it waits now.
pub fn current<'c, 'a>(chains: &[&'c Chain<'a>]) -> Vec<&'c Chain<'a>> {
    let is_current =
        |index: usize| !chains[index + 1..].iter().any(|c| chains[index].is_left_for(c));
    let mut current: Vec<_> =
        (0..chains.len()).filter(|&i| is_current(i)).map(|i| chains[i]).collect();
    // A runtime may have the task wait for the runtime's own work as well.
    if current.iter().any(|chain| chain.is_users()) {
        current.retain(|chain| chain.is_users());
    }
    current
}
