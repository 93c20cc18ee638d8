//! A workload as an ordinary program: for native figures, and for `synctest run`.

fn main() {
    workloads::Job::from_env().run();
}
