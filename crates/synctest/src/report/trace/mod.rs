//! A whole timeline as a file.

mod json;
mod states;
mod svg;
#[cfg(test)]
mod tests;

use super::Timeline;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// The kinds of file that a timeline can be saved as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TraceFormat {
    /// Chrome's trace event format, which Perfetto opens.
    Json,
    /// A self-contained picture.
    Svg,
}

impl TraceFormat {
    /// The format that a path's ending asks for.
    fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "json" => Some(TraceFormat::Json),
            "svg" => Some(TraceFormat::Svg),
            _ => None,
        }
    }
}

impl Timeline {
    /// Writes the timeline in the format that `path` ends in, making its folder if need be.
    pub fn save(&self, path: &Path, title: &str) -> io::Result<()> {
        let format = TraceFormat::of(path).ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidInput, "a trace's path must end in .json or .svg")
        })?;
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        let mut out = BufWriter::new(File::create(path)?);
        self.write(format, title, &mut out)?;
        out.flush()
    }

    fn write(&self, format: TraceFormat, title: &str, out: &mut dyn Write) -> io::Result<()> {
        match format {
            TraceFormat::Json => json::write(self, title, out),
            TraceFormat::Svg => svg::write(self, title, out),
        }
    }
}
