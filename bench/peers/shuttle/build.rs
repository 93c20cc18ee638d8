//! Rewrites the workloads, and the gallery's bugs that need only threads, locks and atomics, for
//! shuttle's types.

use std::{env, fs};

const BUGS: [&str; 10] = [
    "aba_free_list",
    "job_lost_at_stop",
    "late_rollover",
    "lock_order",
    "lost_update",
    "notify_without_lock",
    "philosophers",
    "read_lock_twice",
    "ready_too_early",
    "torn_seqlock",
];

fn module(name: &str, path: &str) -> String {
    println!("cargo::rerun-if-changed={path}");
    let mut source = fs::read_to_string(path).unwrap();
    if source.contains("parking_lot") {
        source = source.replace("parking_lot", "std::sync").replace(".lock()", ".lock().unwrap()");
    }
    let source =
        source.replace("use std::", "use shuttle::").replace("#[synctest::test]\n", "pub ");
    format!("#[allow(dead_code)]\nmod {name} {{\n{source}}}\n")
}

fn main() {
    let (mut code, mut table) = (module("rates", "rates.rs"), String::new());
    for name in ["mutex", "channel", "atomic"] {
        table += &format!("(\"{name}\", rates::{name}),");
    }
    for name in BUGS {
        code += &module(name, &format!("../../../examples/gallery/src/{name}.rs"));
        table += &format!("(\"{name}\", {name}::buggy),");
    }
    code += &format!("const TESTS: &[(&str, fn())] = &[{table}];");
    fs::write(env::var("OUT_DIR").unwrap() + "/tests.rs", code).unwrap();
}
