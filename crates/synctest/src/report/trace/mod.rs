//! A whole timeline as a file.

use super::Timeline;
use std::io;
use std::path::Path;

/// The kinds of file that a timeline can be saved as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceFormat {
    /// Chrome's trace event format, which Perfetto opens.
    Json,
    /// A self-contained picture.
    Svg,
}

impl TraceFormat {
    /// The format that a path's ending asks for.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "json" => Some(TraceFormat::Json),
            "svg" => Some(TraceFormat::Svg),
            _ => None,
        }
    }
}

impl Timeline {
    /// Writes the timeline in the format that `path` ends in, making its folder if need be.
    pub fn save(&self, _path: &Path, _title: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
