//! Finds the user's code in a stack, as `std::backtrace::Backtrace` displays it.

use super::words::Plain;

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// synctest's.
    Synctest,
    /// The standard library's or the C library's.
    System,
    /// A package's from a registry, a git checkout or a vendor folder.
    Dependency,
    /// The user's.
    User,
    /// Anyone's: it has no debug info.
    Unknown,
}

/// One call.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub function: &'a str,
    /// `file:line:column`, if there is debug info.
    pub place: Option<&'a str>,
    pub owner: Owner,
}

/// A thread's calls, innermost first.
#[derive(Debug)]
pub struct Stack<'a> {
    pub frames: Vec<Frame<'a>>,
}

const SYSTEM_CRATES: [&str; 5] = ["std", "core", "alloc", "test", "__rustc"];
const SYSTEM_FOLDERS: [&str; 9] = [
    "/library/std/src/",
    "/library/core/src/",
    "/library/alloc/src/",
    "/library/test/src/",
    "/rustc/",
    "/rust/deps/",
    "/sysdeps/",
    "/usr/include/",
    "/usr/src/debug/",
];
/// The folder that holds a package's source, and how far below it the package's own folder is.
const PACKAGE_FOLDERS: [(&str, usize); 3] =
    [("/registry/src/", 1), ("/git/checkouts/", 0), ("/vendor/", 0)];

impl<'a> Stack<'a> {
    pub fn parse(text: &'a str) -> Self {
        Self::of(Frame::parse(text))
    }

    /// Finds the owner of each frame.
    pub fn of(mut frames: Vec<Frame<'a>>) -> Self {
        // synctest took the stack, so its innermost frame shows where its source is, wherever
        // cargo found it. Names would not do: its replacements of libc's functions have libc's.
        let own = frames.iter().find(|frame| frame.crate_name() == Some("synctest"));
        // With line tables only, names have no paths.
        let own =
            own.or_else(|| frames.iter().find(|frame| frame.find_owner(None) != Owner::System));
        let own = own.and_then(|frame| Some(&frame.place?[..frame.place?.rfind("src/")? + 4]));
        for frame in &mut frames {
            frame.owner = frame.find_owner(own);
        }
        Stack { frames }
    }

    /// The index of the innermost frame of the user's code.
    ///
    /// Without debug info a dependency looks like the user's code, so the crate that the thread
    /// started in stands for it.
    pub fn user_frame(&self) -> Option<usize> {
        let frames = || self.frames.iter();
        frames().position(|frame| frame.owner == Owner::User).or_else(|| {
            let unknown = |frame: &Frame<'a>| match frame.owner {
                Owner::Unknown => frame.crate_name(),
                _ => None,
            };
            let entry = frames().rev().find_map(unknown)?;
            frames().position(|frame| unknown(frame) == Some(entry))
        })
    }

    /// The folder name of the dependency that the thread started in: `tokio-1.48.0`.
    pub fn entry_package(&self) -> Option<&'a str> {
        self.frames.iter().rev().filter(|f| f.owner == Owner::Dependency).find_map(Frame::package)
    }
}

impl<'a> Frame<'a> {
    /// The frames in `text`, with no owners yet.
    pub fn parse(text: &'a str) -> Vec<Self> {
        let mut frames: Vec<Frame<'a>> = Vec::new();
        for line in text.lines().map(str::trim) {
            if let (Some(place), Some(frame)) = (line.strip_prefix("at "), frames.last_mut()) {
                frame.place = Some(place);
            } else if let Some((index, function)) = line.split_once(": ")
                && index.parse::<u32>().is_ok()
            {
                frames.push(Frame { function, place: None, owner: Owner::Unknown });
            }
        }
        frames
    }

    /// `file:line`, as short as the working directory allows.
    pub fn line(&self) -> Option<&'a str> {
        let place = self.place?;
        let place = place.strip_prefix("./").unwrap_or(place);
        let is_number = |text: &str| text.parse::<u32>().is_ok();
        let without_column = place.rsplit_once(':').map(|(rest, _)| rest);
        let has_line = |rest: &&str| rest.rsplit_once(':').is_some_and(|(_, n)| is_number(n));
        Some(without_column.filter(has_line).unwrap_or(place))
    }

    /// The function, without the closures and async blocks inside it.
    pub fn name(&self) -> &'a str {
        let mut name = self.function;
        while let Some((outer, _)) = name.rsplit_once("::{").filter(|_| name.ends_with('}')) {
            name = outer;
        }
        name
    }

    /// Where the frame is, as a line of a report.
    pub fn describe(&self) -> String {
        let name = self.name().replace("::{{closure}}", "");
        match self.line() {
            Some(line) => format!("at {}, in {}", Plain(line), Plain(&name)),
            None => format!("in {} (no debug info)", Plain(&name)),
        }
    }

    /// Whether this is a library's `block_on`, or a closure in one.
    pub fn is_block_on(&self) -> bool {
        // Generic arguments name types that have nothing to do with the call.
        let name = self.name().split("::<").next().unwrap_or_default();
        let name = if name.starts_with("block_on") { "block_on" } else { name };
        self.owner != Owner::User
            && name.rsplit("::").next().is_some_and(|f| f.starts_with("block_on"))
    }

    /// Whether this is a closure or the body of an async function or block, which have the same names.
    pub fn is_closure(&self) -> bool {
        self.function.ends_with('}') || self.function.starts_with('{')
    }

    /// `Sleep`, if the function is `<Sleep as Future>::poll` or another method of a trait.
    pub fn self_type(&self) -> Option<&'a str> {
        Some(self.function.strip_prefix('<')?.rsplit_once(" as ")?.0).filter(|_| !self.is_closure())
    }

    /// The first part of a Rust function's path.
    fn crate_name(&self) -> Option<&'a str> {
        let (first, _) = self.function.split_once("::")?;
        // In `<&mut F as core::ops::FnOnce>::call_once` the last word before `::` names the crate.
        first.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next()
    }

    /// The folder name of the dependency whose code this is.
    pub fn package(&self) -> Option<&'a str> {
        PACKAGE_FOLDERS
            .iter()
            .find_map(|&(folder, depth)| self.place?.split_once(folder)?.1.split('/').nth(depth))
    }

    fn find_owner(&self, own_source: Option<&str>) -> Owner {
        let Some(place) = self.place else {
            return match self.crate_name() {
                Some("synctest") => Owner::Synctest,
                Some(name) if SYSTEM_CRATES.contains(&name) => Owner::System,
                _ => Owner::Unknown,
            };
        };
        // Distributions give glibc's sources relative paths, which look like the user's.
        let in_glibc = !place.contains(".rs:")
            && !place.contains(".py:")
            && (self.function.starts_with('_') || self.function == "start_thread");
        if own_source.is_some_and(|source| place.starts_with(source)) {
            Owner::Synctest
        } else if in_glibc || SYSTEM_FOLDERS.iter().any(|folder| place.contains(folder)) {
            Owner::System
        } else if self.package().is_some() {
            Owner::Dependency
        } else {
            Owner::User
        }
    }
}
