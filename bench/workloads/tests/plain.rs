//! A workload as an ordinary test, for `cargo synctest`.

#[test]
fn workload() {
    workloads::Job::from_env().run();
}
