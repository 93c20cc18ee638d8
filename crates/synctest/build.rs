//! Sets `cfg(supported)` for the targets that bubbles run on, and `cfg(sanitizer)` in a build that
//! checks for leaks.

fn main() {
    let cfg = |name: &str| std::env::var(format!("CARGO_CFG_{name}"));
    let is =
        |name: &str, value: &str| cfg(name).is_ok_and(|all| all.split(',').any(|v| v == value));
    // These keep state for each thread, and cannot follow a switch that they do not see.
    let has_unsupported_sanitizer =
        ["thread", "memory", "hwaddress"].iter().any(|kind| is("SANITIZE", kind));
    let supported = is("TARGET_OS", "linux")
        && is("TARGET_ENV", "gnu")
        && (is("TARGET_ARCH", "x86_64") || is("TARGET_ARCH", "aarch64"))
        && is("TARGET_POINTER_WIDTH", "64")
        && !is("TARGET_FEATURE", "crt-static")
        && !has_unsupported_sanitizer
        && cfg("MIRI").is_err();
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(supported)");
    println!("cargo::rustc-check-cfg=cfg(sanitizer)");
    if is("SANITIZE", "address") || is("SANITIZE", "leak") {
        println!("cargo::rustc-cfg=sanitizer");
    }
    println!("cargo::rustc-check-cfg=cfg(unsupported_sanitizer)");
    if has_unsupported_sanitizer {
        println!("cargo::rustc-cfg=unsupported_sanitizer");
    }
    if supported {
        println!("cargo::rustc-cfg=supported");
        // Processes share memory only if one compiler has laid it out for all of them.
        let compiler =
            std::process::Command::new(std::env::var_os("RUSTC").expect("cargo sets it"))
                .arg("--version")
                .output()
                .expect("the compiler runs");
        println!(
            "cargo::rustc-env=SYNCTEST_COMPILER={}",
            String::from_utf8_lossy(&compiler.stdout)
        );
        // cargo-synctest builds this crate again, as the library that it preloads.
        println!("cargo::metadata=source={}", env!("CARGO_MANIFEST_DIR"));
    }
}
