//! Each bubble's timeline gets a file of its own.
mod support;

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, thread};
use support::*;
use synctest::__private::trace::file_name;

mod traced {
    use super::*;

    #[synctest::test]
    #[ignore = "fixture"]
    fn moves_away() {
        std::env::set_current_dir("/").unwrap();
        thread::sleep(HOUR);
    }

    #[synctest::test]
    #[ignore = "fixture"]
    fn deadlocks() {
        wait_for_nobody();
    }

    #[test]
    #[ignore = "fixture"]
    fn twice() {
        synctest::run(|| thread::sleep(HOUR));
        synctest::run(|| thread::sleep(HOUR));
    }
}

#[test]
fn every_bubble_writes_its_own_file_and_says_where() {
    let folder = scratch("every");
    let mut command = this_binary();
    command.args(["--ignored", "traced::"]).current_dir(&folder);
    let seen = see(command.env("SYNCTEST_TRACE", "out/t.svg")).failed();
    let mut endings = BTreeSet::new();
    for entry in fs::read_dir(folder.join("out")).unwrap() {
        let path = entry.unwrap().path();
        assert!(fs::read_to_string(&path).unwrap().contains("<svg"));
        assert!(seen.stderr.contains(path.to_str().unwrap()), "{}", seen.stderr);
        endings.insert(path.to_str().unwrap().rsplit_once("-traced.").unwrap().1.to_owned());
    }
    let expected = ["deadlocks.svg", "moves_away.svg", "twice-2.svg", "twice.svg"];
    assert_eq!(endings, expected.map(String::from).into());
}

#[test]
fn a_file_that_cannot_be_written_fails_the_test() {
    for name in ["traced::moves_away", "traced::twice"] {
        let seen = see(fixture(name).env("SYNCTEST_TRACE", "/dev/null/t.json"));
        seen.failed().has("cannot write the timeline to /dev/null/t-");
    }
}

#[test]
fn any_test_name_makes_a_distinct_file_in_the_same_folder() {
    let long = "é".repeat(300);
    let tests = ["a/b", "a b", "a_b", "../..", &format!("{long}1"), &format!("{long}2")];
    let paths = tests.map(|test| file_name(Path::new("out/t.json"), Path::new("/bin/x"), test, 0));
    for path in &paths {
        assert_eq!(path.parent(), Some(Path::new("out")));
        assert!(path.file_name().unwrap().len() < 255);
    }
    assert_eq!(BTreeSet::from(paths).len(), tests.len());
}
