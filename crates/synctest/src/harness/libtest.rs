//! What libtest's command line, thread names and listings tell, and how to make it run one test.

use super::launch;
use elf::ElfStream;
use elf::endian::AnyEndian;
use std::fs::File;
use std::path::Path;
use std::process::Stdio;
use std::sync::OnceLock;
use std::{env, hint, thread};

/// The status that libtest exits with when a test fails.
pub const FAILED: i32 = 101;

/// The name of the test on `thread`. libtest names each test's thread after its path.
pub fn test_name(thread: &thread::Thread) -> Option<&str> {
    let in_path = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "_:#".contains(c);
    let name = thread.name().filter(|name| name.chars().all(in_path));
    name.filter(|&name| name != "main")
}

/// Whether libtest captures what tests print.
pub fn captures_output() -> bool {
    let by_variable = env::var("RUST_TEST_NOCAPTURE").is_ok_and(|value| value != "0");
    !by_variable && !has_flag(&["--nocapture", "--no-capture"])
}

/// The arguments that select the test called `name`, as this process selected it.
pub fn select(name: &str) -> Vec<&str> {
    let ignored = has_flag(&["--ignored", "--include-ignored"]).then_some("--include-ignored");
    ["--exact", name].into_iter().chain(ignored).collect()
}

fn has_flag(spellings: &[&str]) -> bool {
    env::args_os().any(|argument| spellings.iter().any(|&flag| argument == flag))
}

/// Whether the test on `thread` has `#[should_panic]`, if libtest says that it is a test's thread.
pub fn should_panic(thread: &thread::Thread) -> Option<bool> {
    let name = test_name(thread)?;
    tests()?.iter().find(|(test, _)| test == name).map(|&(_, should_panic)| should_panic)
}

/// Whether a panic on `thread` could make a test pass. A thread that is not a test's own may hand
/// its panic to any test.
pub fn may_accept_panic(thread: &thread::Thread) -> bool {
    let any_should = || tests().is_none_or(|tests| tests.iter().any(|&(_, should)| should));
    should_panic(thread).unwrap_or_else(any_should)
}

/// This program's libtest tests and whether each should panic, unless it cannot list them. Nothing
/// tells a running test that, so two more processes list the tests with and without those.
fn tests() -> Option<&'static [(String, bool)]> {
    static TESTS: OnceLock<Option<Vec<(String, bool)>>> = OnceLock::new();
    let ask = || {
        if is_doctest(&env::current_exe().ok()?) || !is_in(Path::new("/proc/self/exe")) {
            return Some(Vec::new());
        }
        let (all, others) = (list(&[])?, list(&["-Zunstable-options", "--exclude-should-panic"])?);
        let mut others = others.into_iter().peekable();
        let mark = |name| (others.next_if_eq(&name).is_none(), name);
        Some(all.into_iter().map(mark).map(|(should_panic, name)| (name, should_panic)).collect())
    };
    TESTS.get_or_init(ask).as_deref()
}

fn list(flags: &[&str]) -> Option<Vec<String>> {
    let mut command = launch::this_program();
    // The variable lets a stable libtest take an unstable flag.
    command.arg("--list").args(flags).env("RUSTC_BOOTSTRAP", "1").stdin(Stdio::null());
    let listing = command.output().ok().filter(|listing| listing.status.success())?;
    Some(names_in(&listing.stdout))
}

/// The names in what `--list` prints.
pub fn names_in(listing: &[u8]) -> Vec<String> {
    let name = |line: &str| {
        line.strip_suffix(": test").or(line.strip_suffix(": benchmark")).map(str::to_owned)
    };
    String::from_utf8_lossy(listing).lines().filter_map(name).collect()
}

/// Whether rustdoc built `binary`. It gives them all one name.
pub fn is_doctest(binary: &Path) -> bool {
    binary.ends_with("rust_out")
}

/// Whether `binary` links libtest, which alone reads a certain variable.
pub fn is_in(binary: &Path) -> bool {
    // Spelt out here, the name would be in every binary that links synctest.
    mentions(binary, &hint::black_box("__rust_test_invoke").to_uppercase())
}

/// Whether `text` is among the constants of `binary`.
pub fn mentions(binary: &Path, text: &str) -> bool {
    let search = || {
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(binary).ok()?).ok()?;
        let section = *elf.section_header_by_name(".rodata").ok()??;
        let data = elf.section_data(&section).ok()?.0;
        // SAFETY: each pointer comes with the length of its slice.
        Some(unsafe {
            libc::memmem(data.as_ptr().cast(), data.len(), text.as_ptr().cast(), text.len())
        })
    };
    search().is_some_and(|found| !found.is_null())
}
