//! libtest's `pretty` and `terse` formats.

use super::{Finished, Totals, Verdict};
use console::style;
use synctest::__private::count;

/// How many marks the terse format puts on a line.
const MARKS_IN_LINE: usize = 87;

pub fn opening(tests: usize, shuffle_seed: Option<u64>) -> String {
    let seed = shuffle_seed.map(|seed| format!(" (shuffle seed: {seed})")).unwrap_or_default();
    format!("\nrunning {}{seed}\n", count(tests as u64, "test"))
}

pub fn line(test: &Finished, with_time: bool) -> String {
    let Finished { name, mode, real, .. } = test;
    let start = if test.announced { String::new() } else { format!("test {name}{mode} ... ") };
    let time = if with_time { format!(" <{:.3}s>", real.as_secs_f64()) } else { String::new() };
    match &test.verdict {
        Verdict::Passed => format!("{start}{}{time}\n", style("ok").green()),
        Verdict::Failed(_) => format!("{start}{}{time}\n", style("FAILED").red()),
        Verdict::Ignored(None) => format!("{start}{}\n", style("ignored").yellow()),
        Verdict::Ignored(Some(why)) => format!("{start}{}, {why}\n", style("ignored").yellow()),
    }
}

/// The terse format's rows of dots.
pub struct Marks {
    column: usize,
    done: usize,
    total: usize,
}

impl Marks {
    pub fn new(total: usize) -> Self {
        Self { column: 0, done: 0, total }
    }

    pub fn next(&mut self, test: &Finished) -> String {
        let mark = match test.verdict {
            Verdict::Passed => style(".").green(),
            Verdict::Ignored(_) => style("i").yellow(),
            Verdict::Failed(_) => {
                let end = if self.column > 0 { self.end_row() } else { String::new() };
                self.done += 1;
                return format!("{end}{} --- {}\n", test.name, style("FAILED").red());
            }
        };
        self.done += 1;
        self.column += 1;
        let end = if self.column == MARKS_IN_LINE { self.end_row() } else { String::new() };
        format!("{mark}{end}")
    }

    fn end_row(&mut self) -> String {
        self.column = 0;
        format!(" {}/{}\n", self.done, self.total)
    }
}

/// The output of `tests`, and then their names.
pub fn section(title: &str, tests: &[Finished]) -> String {
    let with_output = tests.iter().filter(|test| !test.output.is_empty());
    let outputs = with_output.map(|Finished { name, output, .. }| {
        format!("---- {name} stdout ----\n{}\n", String::from_utf8_lossy(output))
    });
    let outputs: String = outputs.collect();
    let gap = if outputs.is_empty() { "" } else { "\n" };
    let mut names: Vec<_> = tests.iter().map(|test| format!("    {}\n", test.name)).collect();
    names.sort();
    format!("\n{title}:\n{gap}{outputs}\n{title}:\n{}", names.concat())
}

pub fn closing(Totals { passed, failed, ignored, filtered_out, real }: &Totals) -> String {
    let result = if *failed == 0 { style("ok").green() } else { style("FAILED").red() };
    format!(
        "\ntest result: {result}. {passed} passed; {failed} failed; {ignored} ignored; \
         0 measured; {filtered_out} filtered out; finished in {:.2}s\n\n",
        real.as_secs_f64()
    )
}
