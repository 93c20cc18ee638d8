//! The picture's colours and shapes. All text goes through here, and is escaped here.

use crate::event::Wait;
use html_escape::encode_text;
use std::io::{self, Write};

/// Marks, as paths that start from the point marked.
pub const DEADLINE: (&str, &str) = ("deadline", "m0 -5l5 5l-5 5l-5 -5z");
pub const OTHER_WAKER: (&str, &str) = ("other", "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0");
pub const PANIC: (&str, &str) = ("panic", "m-5 -5l10 10m0 -10l-10 10");
pub const TICK: (&str, &str) = ("runs", "m-1 -6h2v12h-2z");
pub const SWITCH: (&str, &str) = ("deadline", "m-6 -11h12l-6 11z");
pub const FAULT: (&str, &str) = ("fault", "m-4 -4l8 8m0 -8l-8 8");
pub const RECOVERY: (&str, &str) = ("other", "m-5 4l5 -9l5 9z");

/// The states of a thread that share a colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Colour {
    Runs,
    Sleep,
    Lock,
    Join,
    Io,
    Other,
}

impl Colour {
    pub const ALL: [Colour; 6] =
        [Self::Runs, Self::Sleep, Self::Lock, Self::Join, Self::Io, Self::Other];

    pub fn of(wait: Option<Wait>) -> Self {
        use Wait::*;
        match wait {
            None => Self::Runs,
            Some(Sleep) => Self::Sleep,
            Some(Futex | Mutex | RwLock | Condition | Semaphore | Barrier | Once | Spin) => {
                Self::Lock
            }
            Some(Join(_) | Child | Bubble) => Self::Join,
            Some(Read(_) | Write(_) | Accept(_) | Connect(_) | Poll | Fifo | FileLock(_)) => {
                Self::Io
            }
            Some(Idle | Signal | Continuation | Await(_)) => Self::Other,
        }
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// Its name and its class.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Runs => ("can run", "runs"),
            Self::Sleep => ("sleep", "sleep"),
            Self::Lock => ("lock/channel", "lock"),
            Self::Join => ("join", "join"),
            Self::Io => ("I/O", "io"),
            Self::Other => ("other wait", "idle"),
        }
    }
}

/// What only a picture with hosts needs.
pub fn write_network_definitions(out: &mut dyn Write) -> io::Result<()> {
    out.write_all(
        br##"<style>
.host{fill:#cbd2d9}.fault{stroke:#d92d20;stroke-width:2}
.packet{stroke:#1769aa;stroke-width:1.1;marker-end:url(#packet)}
</style>
<marker id="packet" markerWidth="6" markerHeight="6" refX="5.5" refY="3" orient="auto"><path d="M0 0L6 3L0 6z" fill="#1769aa"/></marker>
"##,
    )
}

pub fn write_definitions(out: &mut dyn Write) -> io::Result<()> {
    out.write_all(
        br##"<style>
text{font:10px "DejaVu Sans Mono",Menlo,Consolas,monospace;fill:#1f2933;white-space:pre}
.title{font-size:14px;font-weight:bold}.note{fill:#52606d}.wait{pointer-events:none}
.band{text-anchor:middle;fill:#3e4c59}.jump{fill:#eceff3}.slow{fill:#fde0e0}.tick{fill:#7b8794}
.runs{fill:#1f2933}.sleep{fill:#a9d3f5}.lock{fill:#fbcf8b}.join{fill:#d3c4f3}.io{fill:#a5e0bd}
.idle{fill:#cbd2d9}.deadline{fill:#1769aa;stroke:#fff}.other{fill:#1b7f4b;stroke:#fff}
.panic{stroke:#d92d20;stroke-width:2.5}
.arrow{stroke:#c2255c;stroke-width:1.3;marker-end:url(#head)}
</style>
<marker id="head" markerWidth="5" markerHeight="5" refX="4.5" refY="2.5" orient="auto"><path d="M0 0L5 2.5L0 5z" fill="#c2255c"/></marker>
<rect width="100%" height="100%" fill="#fff"/>
"##,
    )
}

/// The width of a text in the picture's fixed-width font.
pub fn width_of(text: &str) -> u32 {
    (text.chars().count() as u32 * 61).div_ceil(10)
}

/// Shortens a text to at most `limit` characters.
pub fn clip(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        Some(_) => text.chars().take(limit - 1).chain(['…']).collect(),
        None => text.into(),
    }
}

pub fn text(out: &mut dyn Write, class: &str, x: u32, y: u32, text: &str) -> io::Result<()> {
    writeln!(out, r#"<text class="{class}" x="{x}" y="{y}">{}</text>"#, encode_text(text))
}

/// `area` is left, top, width and height.
pub fn rect(
    out: &mut dyn Write,
    class: &str,
    area: (u32, u32, u32, u32),
    tooltip: &str,
) -> io::Result<()> {
    let (x, y, width, height) = area;
    write!(out, r#"<rect class="{class}" x="{x}" y="{y}" width="{width}" height="{height}""#)?;
    close(out, "rect", tooltip)
}

/// A stretch of a lane whose middle is at `y`.
pub fn bar(
    out: &mut dyn Write,
    colour: Colour,
    x: u32,
    width: u32,
    y: u32,
    tooltip: &str,
) -> io::Result<()> {
    let half = if colour == Colour::Runs { 1 } else { 8 };
    rect(out, colour.words().1, (x, y - half, width, 2 * half), tooltip)
}

pub fn arrow(
    out: &mut dyn Write,
    from: (u32, u32),
    to: (u32, u32),
    tooltip: &str,
) -> io::Result<()> {
    write!(out, r#"<path class="arrow" d="M{} {}L{} {}""#, from.0, from.1, to.0, to.1)?;
    close(out, "path", tooltip)
}

/// The way of a packet. One that stays on its host's lane bends above it.
pub fn packet(
    out: &mut dyn Write,
    from: (u32, u32),
    to: (u32, u32),
    tooltip: &str,
) -> io::Result<()> {
    let bend =
        ((from.0 + to.0) / 2, if from.1 == to.1 { from.1 - 20 } else { (from.1 + to.1) / 2 });
    let path = format!("M{} {}Q{} {} {} {}", from.0, from.1, bend.0, bend.1, to.0, to.1);
    write!(out, r#"<path class="packet" fill="none" d="{path}""#)?;
    close(out, "path", tooltip)
}

pub fn mark(
    out: &mut dyn Write,
    shape: (&str, &str),
    x: u32,
    y: u32,
    tooltip: &str,
) -> io::Result<()> {
    write!(out, r#"<path class="{}" d="M{x} {y}{}""#, shape.0, shape.1)?;
    close(out, "path", tooltip)
}

fn close(out: &mut dyn Write, tag: &str, tooltip: &str) -> io::Result<()> {
    match tooltip {
        "" => writeln!(out, "/>"),
        _ => writeln!(out, "><title>{}</title></{tag}>", encode_text(&clip(tooltip, 160))),
    }
}
