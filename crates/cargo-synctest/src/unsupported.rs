// The whole of either command on a target where bubbles cannot run.

fn main() -> std::process::ExitCode {
    eprintln!("synctest needs Linux with dynamically linked glibc, on x86-64 or aarch64");
    126.into()
}
