//! The descriptors that every process of a tree has, out of its program's sight.

use super::page::Page;
use crate::sys::{io, kernel, processes};
use std::ffi::CStr;

/// What the tree's epoll instance reports for the bell. For anything else it is a place.
pub const BELL: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Links {
    /// The [`Page`].
    pub page: i32,
    /// An epoll instance that watches the hidden one of each process, and the bell.
    pub events: i32,
    /// An eventfd, by which a process that has no baton ends a pause of the holder's.
    pub bell: i32,
    /// The library that a new program preloads, or -1. It may have no path that the program can open.
    pub library: i32,
}

/// Moves a descriptor that has just been opened out of the program's way. Gives -1 for an error.
fn hide(fd: i32) -> i32 {
    let copy = io::duplicate(fd, kernel::FIRST_HIDDEN).max(-1);
    // SAFETY: the caller has just opened it, and keeps only the copy.
    unsafe { kernel::close(fd) };
    copy
}

impl Links {
    pub fn create(library: Option<&CStr>) -> Option<(&'static Page, Self)> {
        let (page, memory) = processes::can_watch().then(Page::create)??;
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        let library = library.map_or(-1, |path| io::open(libc::AT_FDCWD, path, flags) as i32);
        let links =
            Self::from([memory, io::new_epoll(), processes::new_eventfd(), library].map(hide));
        let event = libc::epoll_event { events: (libc::EPOLLIN | libc::EPOLLET) as u32, u64: BELL };
        if links.page < 0
            || io::control_epoll(links.events, libc::EPOLL_CTL_ADD, links.bell, event).is_err()
        {
            links.close();
            return None;
        }
        Some((page, links))
    }

    pub fn all(&self) -> [i32; 4] {
        [self.page, self.events, self.bell, self.library]
    }

    /// Returns whether all of them are open.
    pub fn set_inheritable(&self, is_inheritable: bool) -> bool {
        self.all().map(|fd| processes::set_inheritable(fd, is_inheritable)) == [true; 4]
    }

    /// If one of them is `fd`, moves it to a number from `least` on, and returns that.
    pub fn vacate(&mut self, fd: i32, least: i32) -> Option<i32> {
        let Self { page, events, bell, library } = self;
        let link =
            [page, events, bell, library].into_iter().find(|link| **link == fd && fd >= 0)?;
        *link = io::duplicate(fd, least.max(kernel::FIRST_HIDDEN));
        // SAFETY: it was this link, which is now the copy.
        unsafe { kernel::close(fd) };
        Some(*link)
    }

    pub fn close(self) {
        // SAFETY: they are the tree's own, and it is done with them.
        self.all().into_iter().for_each(|fd| unsafe { kernel::close(fd) });
    }
}

impl From<[i32; 4]> for Links {
    fn from([page, events, bell, library]: [i32; 4]) -> Self {
        Self { page, events, bell, library }
    }
}
