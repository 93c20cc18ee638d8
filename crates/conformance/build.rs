//! Compiles the C and C++ code under test.

fn main() {
    println!("cargo::rerun-if-changed=native");
    cc::Build::new()
        .files([
            "native/c11.c",
            "native/cancel.c",
            "native/masks.c",
            "native/programs.c",
            "native/starters.c",
        ])
        .define("_GNU_SOURCE", None)
        .compile("conformance_c");
    // Before glibc 2.34, `getaddrinfo_a` is in a library of its own.
    println!("cargo::rustc-link-lib=anl");
    cc::Build::new().cpp(true).std("c++20").file("native/programs.cc").compile("conformance_cxx");

    for name in ["bypass", "no_hwcap2", "thread_local"] {
        let (source, library) = (
            format!("native/{name}.c"),
            format!("{}/{name}.so", std::env::var("OUT_DIR").unwrap()),
        );
        let mut compiler = cc::Build::new().get_compiler().to_command();
        let status = compiler.args(["-shared", &source, "-o", &library]).status();
        assert!(status.unwrap().success());
    }
}
