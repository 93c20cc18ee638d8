//! Settings are saved in place, so a reader can find the file empty.

use std::path::Path;
use std::{env, fs, process, thread};

fn save_buggy(path: &Path, text: &str) {
    fs::write(path, text).unwrap();
}

fn save_fixed(path: &Path, text: &str) {
    let draft = path.with_extension("new");
    fs::write(&draft, text).unwrap();
    fs::rename(draft, path).unwrap();
}

fn load_while_saving(save: fn(&Path, &str)) {
    let path = env::temp_dir().join(format!("synctest-gallery-{}.toml", process::id()));
    save(&path, "port = 80");
    let loaded = thread::scope(|scope| {
        scope.spawn(|| save(&path, "port = 443"));
        fs::read_to_string(&path).unwrap()
    });
    fs::remove_file(path).unwrap();
    assert!(loaded.starts_with("port"), "loaded {loaded:?}");
}

#[synctest::test]
fn buggy() {
    load_while_saving(save_buggy);
}

#[synctest::test]
fn fixed() {
    load_while_saving(save_fixed);
}
