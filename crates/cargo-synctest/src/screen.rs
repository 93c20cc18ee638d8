//! Everything that the commands print goes through here, so that progress bars stay below it.

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes to standard output at once.
pub fn out(bytes: impl AsRef<[u8]>) -> io::Result<()> {
    BARS.suspend(|| {
        let mut stdout = io::stdout().lock();
        stdout.write_all(bytes.as_ref())?;
        stdout.flush()
    })
}

/// Writes to standard error. There is nowhere to report a failure to.
pub fn err(bytes: impl AsRef<[u8]>) {
    if !bytes.as_ref().is_empty() {
        let _ = BARS.suspend(|| io::stderr().write_all(bytes.as_ref()));
    }
}

/// Writes a line of the command's own to standard error.
pub fn say(text: impl Display) {
    err(format!("{} {text}\n", console::style("synctest:").for_stderr().bold()));
}

/// A bar that counts to `total`. It shows only on a terminal, and is erased when dropped.
pub fn progress(total: u64, unit: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("[{bar:24.cyan}] {pos}/{len} {prefix} {wide_msg}");
    let style = style.expect("the template is valid").progress_chars("=> ");
    let bar = ProgressBar::new(total).with_style(style).with_prefix(unit);
    BARS.add(bar.with_finish(ProgressFinish::AndClear))
}

/// A duration to the millisecond, or to the second from a minute up.
pub fn time(duration: Duration) -> impl Display {
    let millis = if duration.as_secs() < 60 { duration.subsec_millis() } else { 0 };
    humantime::format_duration(Duration::new(duration.as_secs(), millis * 1_000_000))
}
