//! Puts the program in its bubble before `main`.

use super::{AMBIENT, Ambient, end, identity, timers};
use crate::config::Config;
use crate::engine;
use crate::harness::protocol::{Orders, Program, Stage, Work};
use crate::harness::{addresses, environment, settings};
use crate::report::Summary;
use std::fs::OpenOptions;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::path::Path;
use std::time::Duration;
use synctest_options::Options;

/// Far above the descriptors that a program expects to get, and below the usual limit.
const NOTICES_DESCRIPTOR: i32 = 900;

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: unsafe extern "C" fn(i32, environment::Strings) = before_main;

/// # Safety
/// Only glibc calls it, with the arguments of `main`.
unsafe extern "C" fn before_main(_: i32, arguments: environment::Strings) {
    follow_orders();
    // SAFETY: the caller's promise.
    unsafe { crate::harness::descendants::before_main(arguments) };
}

fn follow_orders() {
    let Some(orders @ Orders { work: Work::Program(program), .. }) = environment::orders() else {
        return;
    };
    // SAFETY: `getauxval` only reads the process's auxiliary vector.
    let privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    let is_wrapper = || {
        program.resume.is_none() && program.only.as_deref().is_some_and(|only| !is_running(only))
    };
    if !privileged && engine::is_first_copy() && !is_wrapper() {
        start(orders, program).unwrap_or_else(|reason| end::refuse(&reason));
    }
}

fn start(orders: &'static Orders, program: &'static Program) -> Result<(), String> {
    // SAFETY: `main` has not begun, so the program has no threads that use its environment.
    unsafe { environment::restore(environment::ORDERS, &program.library) };
    if program.seed.is_some() {
        addresses::randomise(true);
    }
    let mut options = Options { seed: program.seed, ..Options::default() };
    for (name, text) in &program.options {
        options.set(name, text).map_err(|why| format!("invalid {name} {text:?}: {why}"))?;
    }
    let defaults = settings::config(&options, &program.name, 0);
    let resume = program.resume.as_ref();
    let config = Config {
        start: resume.map_or(defaults.start, |resume| resume.start),
        entropy: program.seed.and(defaults.entropy),
        notices: open_notices(&program.notices),
        name: Some(&program.name),
        ..defaults
    };
    let (pid, trace, inner) = (std::process::id(), options.trace, None.into());
    let ambient = Ambient { pid, identity: identity(), orders, program, config, trace, inner };
    let ambient = AMBIENT.get_or_init(|| ambient);
    ambient
        .send(&ambient.status(Stage::Started, Summary::default()))
        .map_err(|error| format!("cannot reach the command that started this program: {error}"))?;

    let elapsed = resume.map_or(Duration::ZERO, |resume| resume.elapsed);
    let may_serve = !program.is_test;
    if let Some(children) = resume.and_then(|resume| resume.children.as_deref()) {
        engine::orphans::resume(children);
    }
    engine::adopt(&config, elapsed, may_serve, &end::fail);
    if let Some(file) = resume.and_then(|resume| resume.network) {
        // SAFETY: the program before this one has put the descriptor in the orders.
        engine::with_engine(|handle| unsafe { handle.descriptors().resume_network(file) });
    }
    crate::harness::python::take_failures();
    resume.iter().flat_map(|resume| &resume.timers).for_each(timers::arm);
    Ok(())
}

fn is_running(executable: &Path) -> bool {
    executable.canonicalize().is_ok_and(|path| std::env::current_exe().is_ok_and(|own| own == path))
}

fn open_notices(path: &Path) -> i32 {
    let Ok(file) = OpenOptions::new().append(true).open(path) else { return libc::STDERR_FILENO };
    // SAFETY: this duplicates a descriptor that `file` keeps open.
    let high = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, NOTICES_DESCRIPTOR) };
    let notices = if high < 0 { file.into_raw_fd() } else { high };
    engine::protect(notices);
    notices
}
