//! What the process holds.

use std::fs;

/// Prints resident memory in KiB, open descriptors and mappings.
pub fn print() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
    let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    println!("footprint {} {descriptors} {mappings}", resident.trim_end_matches("kB").trim());
}
