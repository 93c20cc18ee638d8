//! Processes agree on the times of files, and builds are neither fresh nor stale by mistake.

use super::*;
use std::fs;
use std::path::Path;

#[synctest::test]
fn all_agree_on_the_time_of_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let start = SystemTime::now();
    fs::write(folder.path().join("ours"), "").unwrap();
    let script = "sleep 3600; seq 3 >theirs; sleep 3600; stat -c %Y ours theirs";
    assert_eq!(output(shell(script).current_dir(&folder)), "946684800\n946688400");
    assert_eq!(
        fs::metadata(folder.path().join("theirs")).unwrap().modified().unwrap(),
        start + HOUR
    );
}

/// Builds what is in the folder that `PROJECT` names, and edits it in between.
#[synctest::test]
#[ignore = "fixture"]
fn builds() {
    let folder = std::env::var("PROJECT").unwrap();
    let make = || output(Command::new("make").args(["-s", "-C", &folder]));
    assert_eq!(make(), "");
    for text in ["second", "third"] {
        fs::write(Path::new(&folder).join("source"), text).unwrap();
        assert_eq!((make(), make()), (text.into(), "".into()));
    }
}

#[test]
fn make_rebuilds_just_what_has_changed() {
    let (folder, began) = (tempfile::tempdir().unwrap(), SystemTime::now() - secs(1));
    let rules =
        "all: copy\n\t@:\nout: source\n\tcat source | tee out\ncopy: out\n\tcp -p out copy\n";
    fs::write(folder.path().join("Makefile"), rules).unwrap();
    fs::write(folder.path().join("source"), "first").unwrap();
    let make = || output(Command::new("make").args(["-s", "-C"]).arg(folder.path()));
    assert_eq!(make(), "first");
    Run::of(fixture::command("tree::builds::builds").env("PROJECT", folder.path())).passed();
    assert_eq!(make(), "");
    assert!(fs::metadata(folder.path().join("copy")).unwrap().modified().unwrap() > began);
}

/// Whether cargo compiles anything for the package in `folder`, and what its program prints.
fn cargo_run(folder: &Path) -> (bool, String) {
    let mut cargo = Command::new(env!("CARGO"));
    let ended = cargo
        .arg("run")
        .current_dir(folder)
        .env("CARGO_TARGET_DIR", folder.join("target"))
        .output()
        .unwrap();
    assert!(ended.status.success(), "{ended:?}");
    (
        String::from_utf8_lossy(&ended.stderr).contains("Compiling"),
        String::from_utf8(ended.stdout).unwrap(),
    )
}

fn write_program(folder: &Path, word: &str) {
    fs::write(folder.join("main.rs"), format!("fn main() {{ print!({word:?}) }}")).unwrap();
}

#[synctest::test]
#[ignore = "fixture"]
fn cargo_builds() {
    let folder = std::path::PathBuf::from(std::env::var("PROJECT").unwrap());
    assert_eq!(cargo_run(&folder), (false, "first".into()));
    for word in ["second", "third"] {
        write_program(&folder, word);
        assert_eq!(
            [cargo_run(&folder), cargo_run(&folder)],
            [(true, word.into()), (false, word.into())]
        );
    }
}

#[test]
fn cargo_rebuilds_just_what_has_changed() {
    let folder = tempfile::tempdir().unwrap();
    let manifest = "[package]\nname = 'p'\nedition = '2024'\n[[bin]]\nname = 'p'\npath = 'main.rs'\n[workspace]";
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    write_program(folder.path(), "first");
    assert_eq!(cargo_run(folder.path()), (true, "first".into()));
    Run::of(fixture::command("tree::builds::cargo_builds").env("PROJECT", folder.path())).passed();
    assert_eq!(cargo_run(folder.path()), (false, "third".into()));
}
