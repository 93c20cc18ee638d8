//! The ways a process leaves its program without running exit handlers: exec(3) and _exit(2).
//!
//! glibc's exec functions call each other past their symbols, so each one is replaced.

use super::replace;
use crate::engine::{replacing_program, with_engine};
use crate::harness::ambient::{self, program};
use crate::harness::descendants;
use crate::harness::environment::{self, Strings};
use crate::sys::kernel;
use crate::sys::next::next;
use std::arch::naked_asm;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Makes the exec in `real` with the environment that keeps the bubble going.
unsafe fn exec(
    locate: impl Fn() -> Option<PathBuf> + Copy,
    environment: usize,
    real: impl FnOnce(Strings) -> i32,
) -> isize {
    let attempt = |environment| {
        replacing_program(|| real(environment));
        kernel::errno()
    };
    // SAFETY: the program passed null or a valid list, and each step makes another of it.
    kernel::set_errno(unsafe {
        let in_tree = |list| descendants::carry_over(locate, list, attempt);
        ambient::carry_over(locate, environment as Strings, in_tree)
    });
    -1
}

pub(super) unsafe fn text<'a>(string: usize) -> Option<&'a OsStr> {
    // SAFETY: the program passed a C string.
    (string != 0).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(string as _) }.to_bytes()))
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AFTER_MAIN: extern "C" fn() = before_exit;

extern "C" fn before_exit() {
    ambient::before_exit();
    with_engine(crate::engine::life::descendants::before_exit);
}

/// What `path` means relative to a descriptor. An empty one means the descriptor itself.
fn relative_to(descriptor: usize, path: &OsStr) -> PathBuf {
    let base = match descriptor as i32 {
        libc::AT_FDCWD => ".".to_owned(),
        descriptor => format!("/proc/self/fd/{descriptor}"),
    };
    if path.is_empty() { base.into() } else { Path::new(&base).join(path) }
}

replace! {
    fn execve(path, arguments, environment) {
        let locate = || text(path).map(PathBuf::from);
        exec(locate, environment, |list| next!(execve(path, arguments, list) -> i32))
    }
    fn execvpe(name, arguments, environment) {
        let locate = || program::find(text(name)?);
        exec(locate, environment, |list| next!(execvpe(name, arguments, list) -> i32))
    }
    fn fexecve(descriptor, arguments, environment) {
        let locate = || Some(relative_to(descriptor, "".as_ref()));
        exec(locate, environment, |list| next!(fexecve(descriptor, arguments, list) -> i32))
    }
    fn execveat(folder, path, arguments, environment, flags) {
        let locate = || Some(relative_to(folder, text(path)?));
        exec(locate, environment, |list| next!(execveat(folder, path, arguments, list, flags) -> i32))
    }
    fn execv(path, arguments) { execve(path, arguments, environment::current() as usize) }
    fn execvp(name, arguments) { execvpe(name, arguments, environment::current() as usize) }

    fn _exit(code) {
        before_exit();
        next!(_exit(code) -> isize)
    }
    fn _Exit(code) { _exit(code) }
}

/// `execle` has its environment after the null pointer that ends its arguments.
unsafe extern "C-unwind" fn exec_with_list_then_environment(path: usize, list: usize) -> isize {
    let mut word = list as *const usize;
    // SAFETY: the program passed that null pointer, and one more word.
    unsafe {
        while *word != 0 {
            word = word.add(1);
        }
        execve(path, list, *word.add(1))
    }
}

/// Defines the variadic `$name(first, ...)` as `$target(first, list)`, which stable Rust cannot.
///
/// It stores the argument registers after the first just below the arguments that came on the
/// stack, so that all of them form one array. Nothing is allocated, as is needed after a fork.
macro_rules! gather {
    ($($name:ident => $target:ident),*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            // The return address is in the way, and moves below the array.
            #[cfg(target_arch = "x86_64")]
            naked_asm!(
                "pop r11",
                "push r9", "push r8", "push rcx", "push rdx", "push rsi",
                "mov rsi, rsp",
                "push r11",
                "call {target}@PLT",
                "pop r11",
                "add rsp, 40",
                "push r11",
                "ret",
                target = sym $target,
            );
            #[cfg(target_arch = "aarch64")]
            naked_asm!(
                "stp x29, x30, [sp, #-80]!",
                "mov x29, sp",
                "str x1, [sp, #24]",
                "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
                "add x1, sp, #24",
                "bl {target}",
                "ldp x29, x30, [sp], #80",
                "ret",
                target = sym $target,
            );
        }
    )*};
}

gather!(execl => execv, execlp => execvp, execle => exec_with_list_then_environment);
