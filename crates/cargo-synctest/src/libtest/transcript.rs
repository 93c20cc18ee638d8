//! Takes apart what a binary prints when it runs one test without capture:
//!
//! ```text
//!
//! running 1 test
//! test NAME ... OUTPUTok
//!
//! test result: ok. 1 passed; 0 failed; 0 ignored; 0 measured; 8 filtered out; finished in 0.00s
//!
//! ```

use super::Verdict;
use memchr::memmem::{find, find_iter, rfind};
use std::ops::Range;

const RESULT: &str = "\ntest result: ";
const FAILURES: &str = "\nfailures:\n";

pub struct Transcript<'a> {
    name: &'a str,
    /// What follows the name, once the opening lines have come and been cut out.
    mode: Option<String>,
    text: Vec<u8>,
}

impl<'a> Transcript<'a> {
    pub fn new(name: &'a str) -> Self {
        Self { name, mode: None, text: Vec::new() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.text.extend(bytes);
        if self.mode.is_none() {
            self.mode = self.cut_opening();
        }
    }

    pub fn mode(&self) -> Option<&str> {
        self.mode.as_deref()
    }

    /// Removes the whole lines that are surely the test's own.
    pub fn take_output(&mut self) -> Vec<u8> {
        if self.mode.is_none() || self.text.starts_with(b"ignored") {
            return Vec::new();
        }
        let closes = |rest: &[u8]| {
            let closings = [RESULT, FAILURES].map(str::as_bytes);
            closings.iter().any(|closing| rest.starts_with(closing) || closing.starts_with(rest))
        };
        let text = &self.text;
        let verdicts = ["ok\n", "FAILED\n"].into_iter().filter_map(|word| {
            find_iter(text, word).find(|start| closes(&text[start + word.len()..]))
        });
        let lines = memchr::memrchr(b'\n', text).map_or(0, |end| end + 1);
        let end = verdicts.min().unwrap_or(lines);
        self.text.drain(..end).collect()
    }

    /// The rest of the test's own output, and the verdict if libtest came to one.
    pub fn finish(mut self) -> (Vec<u8>, Option<Verdict>) {
        let verdict = self.cut_closing();
        (self.text, verdict)
    }

    fn cut_opening(&mut self) -> Option<String> {
        let opening = format!("running 1 test\ntest {}", self.name);
        let start = find(&self.text, opening.as_bytes())?;
        let mode = start + opening.len();
        let dots = mode + find(&self.text[mode..], b" ... ")?;
        let blank = usize::from(self.text[..start].ends_with(b"\n"));
        let line = self.cut(start - blank..dots + " ... ".len());
        Some(line[blank + opening.len()..].strip_suffix(" ... ")?.to_owned())
    }

    /// Threads that outlive the test may print between the pieces, so each is cut out alone.
    fn cut_closing(&mut self) -> Option<Verdict> {
        let start = rfind(&self.text, RESULT.as_bytes())?;
        let end = start + find(&self.text[start..], b"s\n\n")? + "s\n\n".len();
        let result = self.cut(start..end);
        if result.contains("ok. 1 passed;") {
            self.cut_last("ok\n", start);
            Some(Verdict::Passed)
        } else if result.contains("; 1 ignored;") {
            let line = self.cut(rfind(&self.text[..start], b"ignored").map(|_| 0..start)?);
            let reason = line.split_once("ignored, ").map(|(_, reason)| reason.trim_end().into());
            Some(Verdict::Ignored(reason))
        } else if result.contains("; 1 failed;") {
            let list = self.cut_last(&format!("{FAILURES}    {}\n", self.name), start);
            let heading = format!("{FAILURES}\n---- {} stdout ----\n", self.name);
            let (note, end) = match rfind(&self.text[..list], heading.as_bytes()) {
                Some(at) => (self.cut(at..list)[heading.len()..].trim_end().to_owned(), at),
                None => (String::new(), self.cut_last(FAILURES, list)),
            };
            self.cut_last("FAILED\n", end);
            Some(Verdict::Failed(note))
        } else {
            None
        }
    }

    /// Cuts out the last `piece` before `end`, and returns where it was.
    fn cut_last(&mut self, piece: &str, end: usize) -> usize {
        let start = rfind(&self.text[..end], piece.as_bytes());
        start.inspect(|&start| drop(self.cut(start..start + piece.len()))).unwrap_or(end)
    }

    fn cut(&mut self, range: Range<usize>) -> String {
        String::from_utf8_lossy(self.text.drain(range).as_slice()).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSED: &str = "ok\n\ntest result: ok. 1 passed; 0 failed; 0 ignored; in 0.00s\n\n";
    const FAILED: &str = "\nfailures:\n    a::b\n\ntest result: FAILED. 0 passed; 1 failed; 0s\n\n";

    /// Checks that every way of splitting the stream gives the same output and verdict.
    fn check(rest: &str, output: &str, verdict: Option<Verdict>) {
        let text = format!("\nrunning 1 test\ntest a::b - should panic ... {rest}");
        for size in 1..=text.len() {
            let (mut transcript, mut seen) = (Transcript::new("a::b"), Vec::new());
            for chunk in text.as_bytes().chunks(size) {
                transcript.push(chunk);
                seen.extend(transcript.take_output());
            }
            assert_eq!(transcript.mode(), Some(" - should panic"));
            let (last, found) = transcript.finish();
            assert_eq!(String::from_utf8([seen, last].concat()).unwrap(), output);
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn output_that_looks_like_a_verdict_is_kept() {
        check(&format!("ok\n\nFAILED\nlook{PASSED}"), "ok\n\nFAILED\nlook", Some(Verdict::Passed));
        check(&format!("{PASSED}at exit\n"), "at exit\n", Some(Verdict::Passed));
    }

    #[test]
    fn a_failure_keeps_its_note() {
        let failed = |note: &str| Some(Verdict::Failed(note.into()));
        check(&format!("hi\nFAILED\n\nfailures:\n{FAILED}"), "hi\n", failed(""));
        let noted = format!("hi\nFAILED\n\nfailures:\n\n---- a::b stdout ----\nnote: no\n{FAILED}");
        check(&noted, "hi\n", failed("note: no"));
    }

    #[test]
    fn an_ignored_test_keeps_its_reason() {
        let text =
            "ignored, ignored, slow\n\ntest result: ok. 0 passed; 0 failed; 1 ignored; 0s\n\n";
        check(text, "", Some(Verdict::Ignored(Some("ignored, slow".into()))));
    }

    #[test]
    fn a_process_that_ends_early_has_no_verdict() {
        check("ok\n", "ok\n", None);
    }
}
