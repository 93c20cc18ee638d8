//! Builds the library that the commands preload: the `synctest` crate as a shared object.
//!
//! Stable cargo cannot depend on a `cdylib`, so this runs cargo on a manifest of its own.

use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use synctest_options::Options;

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let embedded = out.join("preload.so");
    fs::write(out.join("options.txt"), options())?;
    println!("cargo::rerun-if-changed={}/src", synctest_options::SOURCE);
    println!("cargo::rustc-check-cfg=cfg(supported)");
    // Elsewhere the commands only say that they cannot run, so that `pip install` still works.
    let Ok(synctest) = env::var("DEP_SYNCTEST_SOURCE") else { return Ok(()) };
    println!("cargo::rustc-cfg=supported");
    // Clippy links nothing, and cargo keeps its outputs apart from a build's.
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    if env::var_os("CLIPPY_ARGS").is_some() {
        return Ok(fs::write(embedded, [])?);
    }

    for source in [&synctest, synctest_options::SOURCE] {
        println!("cargo::rerun-if-changed={source}/src");
        println!("cargo::rerun-if-changed={source}/Cargo.toml");
    }
    let package = out.join("preload");
    fs::create_dir_all(&package)?;
    fs::write(package.join("Cargo.toml"), manifest(&synctest))?;
    fs::write(package.join("lib.rs"), "extern crate synctest;\n")?;

    // Only the versions that the outer build fetched are at hand. Those are the locked ones,
    // unless it is a `cargo install` without `--locked`.
    let (target, lock) = (env::var("TARGET")?, package.join("Cargo.lock"));
    let locked = copy_nearest_lock(&lock).and_then(|()| build(&package, &target));
    if locked.is_err() {
        let _ = fs::remove_file(&lock);
        build(&package, &target)?;
    }
    fs::copy(package.join(format!("target/{target}/preload/libsynctest_preload.so")), embedded)?;
    Ok(())
}

/// The name and the kind of each option, from which the pytest plugin makes its flags and settings.
fn options() -> String {
    let kinds = [("switch", "yes"), ("number", "1"), ("duration", "1s"), ("time", "now")];
    let line = |name| {
        let kind = kinds.iter().find(|(_, sample)| Options::default().set(name, sample).is_ok());
        format!("{name} {}\n", kind.map_or("text", |(kind, _)| kind))
    };
    Options::NAMES.map(line).concat()
}

/// Symbols stay, so that a report can tell the library's frames from the program's.
fn manifest(synctest: &str) -> String {
    let [synctest, options] = [synctest, synctest_options::SOURCE].map(toml::Value::from);
    // The library is optimised only if the commands are.
    let profile = match env::var("OPT_LEVEL").as_deref() {
        Ok("0") => "inherits = 'dev'",
        _ => "inherits = 'release'\nopt-level = 3\nlto = 'fat'\ncodegen-units = 1",
    };
    format!(
        r#"
        [package]
        name = "synctest-preload"
        edition = "2024"

        [lib]
        path = "lib.rs"
        crate-type = ["cdylib"]

        [dependencies]
        synctest = {{ path = {synctest}, default-features = false }}

        [patch.crates-io]
        synctest-options = {{ path = {options} }}

        [profile.preload]
        {profile}
        panic = "unwind"
        debug = false
        strip = "debuginfo"

        [workspace]
        "#
    )
}

fn copy_nearest_lock(destination: &Path) -> Result<()> {
    let here = env::current_dir()?;
    let lock = here.ancestors().map(|folder| folder.join("Cargo.lock")).find(|lock| lock.exists());
    Ok(fs::write(destination, fs::read(lock.context("no lock file")?)?)?)
}

fn build(package: &Path, target: &str) -> Result<()> {
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--offline", "--profile=preload", "--target", target, "--manifest-path"]);
    cargo.arg(package.join("Cargo.toml"));
    for variable in ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"] {
        cargo.env(variable, package.join("target"));
    }
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        let target = target.to_uppercase().replace('-', "_");
        cargo.env(format!("CARGO_TARGET_{target}_LINKER"), linker);
    }
    ensure!(cargo.status()?.success(), "cannot build the library that the commands preload");
    Ok(())
}
