//! A workload in a snare simulation: its default kind, or with the argument `deterministic`, that.

use snare::Sim;

fn main() {
    let job = workloads::Job::from_env();
    let deterministic = std::env::args().nth(1).is_some_and(|kind| kind == "deterministic");
    let sim = || if deterministic { Sim::builder().deterministic().build() } else { Sim::new() };
    match job.name.as_str() {
        "empty" => (0..job.ops).for_each(|_| sim().run(|| ())),
        _ => sim().run(|| job.run()),
    }
}
