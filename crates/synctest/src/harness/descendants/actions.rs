//! The file actions of posix_spawn(3), which must leave the tree's descriptors to the new program.

use crate::engine::tree::Links;
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// glibc's `struct __spawn_action`, from `posix/spawn_int.h`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Action {
    kind: u64,
    /// One or two descriptors, or a path.
    first: u64,
    rest: [u64; 2],
}

const CLOSE: u32 = 0;
const DUP2: u32 = 1;
const OPEN: u32 = 2;
const CHDIR: u32 = 3;
const FCHDIR: u32 = 4;
const CLOSE_FROM: u32 = 5;

/// glibc's `posix_spawn_file_actions_t`.
#[repr(C)]
pub struct Actions {
    allocated: i32,
    used: i32,
    actions: *const Action,
    padding: [i32; 16],
}

impl Action {
    fn new(kind: u32, fd: i32, other: i32) -> Self {
        Self { kind: kind.into(), first: (other as u64) << 32 | fd as u64, rest: [0; 2] }
    }

    fn parts(&self) -> (u32, i32, i32) {
        (self.kind as u32, self.first as i32, (self.first >> 32) as i32)
    }

    /// The descriptor that it replaces.
    pub fn target(&self) -> Option<i32> {
        match self.parts() {
            (DUP2, _, fd) | (OPEN, fd, _) => Some(fd),
            _ => None,
        }
    }

    /// The folder that it changes to.
    pub fn folder(&self) -> Option<PathBuf> {
        match self.parts() {
            // SAFETY: glibc keeps its copy of the path for as long as the action.
            (CHDIR, ..) => Some(unsafe {
                OsStr::from_bytes(CStr::from_ptr(self.first as *const c_char).to_bytes()).into()
            }),
            (FCHDIR, fd, _) => Some(format!("/proc/self/fd/{fd}").into()),
            _ => None,
        }
    }
}

impl Actions {
    /// # Safety
    /// `actions` is null, or is a program's file actions for as long as the result is used.
    pub unsafe fn list<'a>(actions: usize) -> &'a [Action] {
        // SAFETY: the caller's promise.
        match unsafe { (actions as *const Self).as_ref() } {
            // SAFETY: that many are in use.
            Some(all) if all.used > 0 => unsafe {
                std::slice::from_raw_parts(all.actions, all.used as usize)
            },
            _ => &[],
        }
    }

    pub fn of(list: &[Action]) -> Self {
        let used = list.len() as i32;
        Self { allocated: used, used, actions: list.as_ptr(), padding: [0; _] }
    }
}

/// The same actions, except that the links stay open. None may be an action's target.
pub fn keeping(links: Links, actions: &[Action]) -> Vec<Action> {
    let links = links.all();
    let end = links.into_iter().max().unwrap_or(0) + 1;
    // To copy a descriptor onto itself makes it stay open across the exec.
    let mut kept = links.map(|fd| Action::new(DUP2, fd, fd)).to_vec();
    for action in actions {
        match action.parts() {
            (CLOSE, fd, _) if links.contains(&fd) => {}
            (CLOSE_FROM, first, _) if first < end => {
                let closed = (first..end).filter(|fd| !links.contains(fd));
                kept.extend(closed.map(|fd| Action::new(CLOSE, fd, 0)));
                kept.push(Action::new(CLOSE_FROM, end, 0));
            }
            _ => kept.push(*action),
        }
    }
    kept
}
