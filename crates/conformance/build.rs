//! Compiles the C and C++ code under test.

fn main() {
    println!("cargo::rerun-if-changed=native");
    cc::Build::new()
        .files(["native/c11.c", "native/cancel.c", "native/programs.c"])
        .define("_GNU_SOURCE", None)
        .compile("conformance_c");
    cc::Build::new().cpp(true).std("c++20").file("native/programs.cc").compile("conformance_cxx");

    let shim = format!("{}/no_hwcap2.so", std::env::var("OUT_DIR").unwrap());
    let mut compiler = cc::Build::new().get_compiler().to_command();
    let status = compiler.args(["-shared", "native/no_hwcap2.c", "-o", &shim]).status();
    assert!(status.unwrap().success());
}
