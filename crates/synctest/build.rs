//! Sets `cfg(supported)` for the targets that bubbles run on.

fn main() {
    let cfg = |name: &str| std::env::var(format!("CARGO_CFG_{name}"));
    let is =
        |name: &str, value: &str| cfg(name).is_ok_and(|all| all.split(',').any(|v| v == value));
    let supported = is("TARGET_OS", "linux")
        && is("TARGET_ENV", "gnu")
        && (is("TARGET_ARCH", "x86_64") || is("TARGET_ARCH", "aarch64"))
        && is("TARGET_POINTER_WIDTH", "64")
        && !is("TARGET_FEATURE", "crt-static")
        && cfg("MIRI").is_err();
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(supported)");
    if supported {
        println!("cargo::rustc-cfg=supported");
        // cargo-synctest builds this crate again, as the library that it preloads.
        println!("cargo::metadata=source={}", env!("CARGO_MANIFEST_DIR"));
    }
}
