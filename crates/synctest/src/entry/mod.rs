//! The ways a call comes in: a libc symbol that synctest replaces, the vDSO, or a trap.
//!
//! The linker prefers these definitions to libc's, for Rust code, for C code and for `dlsym`.
//! Outside a bubble each forwards to libc's own. Every argument is declared as a machine word, and
//! read at the width that its call gives it.

mod background;
mod c11;
mod clocks;
mod entropy;
mod exec;
mod files;
mod handler;
mod io;
mod jumps;
#[cfg(target_arch = "aarch64")]
mod loader;
mod locks;
mod names;
mod panics;
mod processes;
mod python;
mod raw;
mod shell;
mod signals;
mod stdio;
mod streams;
mod threads;
mod timers;
mod wakers;

use crate::sys::actions;

/// Runs before the program's own constructors.
#[used]
#[unsafe(link_section = ".init_array.00099")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        actions::register(handler::handle);
        #[cfg(target_arch = "aarch64")]
        crate::sys::detours::register(handler::detour);
        crate::engine::life::descendants::on_joining(streams::replace);
        clocks::redirect_vdso();
    }
    construct
};

/// Defines replacements for libc's functions. Each body is unsafe as its function is.
///
/// In a body, `real!()` calls libc's version with the same arguments.
macro_rules! replace {
    ($($(#[$meta:meta])* fn $name:ident($($arg:ident),*) $body:block)*) => {$(
        $(#[$meta])*
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name($($arg: usize),*) -> isize {
            #[allow(unused_macros)]
            macro_rules! real {
                () => { $crate::sys::next::next!($name($($arg),*) -> isize) };
            }
            // SAFETY: the program has made this call, and answers for its arguments.
            #[allow(unused_unsafe)]
            unsafe { $body }
        }
    )*};
}
use replace;

#[inline(always)]
fn is_in_bubble() -> bool {
    crate::sys::tls::bubble() != 0
}

/// `call!(SYS_name(a, b))` is that system call as the calling thread's bubble has it. Outside a bubble
/// the reply is to forward it. With `cancellable` it is a cancellation point.
macro_rules! call {
    ($number:ident($($arg:expr),*)) => { $crate::entry::call!(@false, $number($($arg),*)) };
    (cancellable $number:ident($($arg:expr),*)) => { $crate::entry::call!(@true, $number($($arg),*)) };
    (@$is_cancellable:literal, $number:ident($($arg:expr),*)) => {
        if $crate::entry::is_in_bubble() {
            $crate::calls::call($crate::calls::number::$number, &$crate::sys::kernel::args!($($arg),*), $is_cancellable)
        } else {
            Err($crate::calls::Stop::Forward)
        }
    };
}
use call;

/// `to_libc!(reply, real)` is a reply as most of libc gives it: a failure is -1, with `errno` set.
/// If the call is to be forwarded, it is `real`.
macro_rules! to_libc {
    ($reply:expr, $real:expr) => {
        match $reply {
            Ok(value) => value as isize,
            Err($crate::calls::Stop::Failed(errno)) => {
                $crate::sys::kernel::set_errno(errno);
                -1
            }
            Err(_) => $real,
        }
    };
}
use to_libc;

/// As [`to_libc!`], for the functions that return the error number, as those of `<pthread.h>` do.
macro_rules! to_pthread {
    ($reply:expr, $real:expr) => {
        match $reply {
            Ok(value) => value as isize,
            Err($crate::calls::Stop::Failed(errno)) => errno as isize,
            Err(_) => $real,
        }
    };
}
use to_pthread;

/// Replaces functions that are one system call each:
/// `name | alias (arguments) => [cancellable] SYS_number(arguments);`
macro_rules! system_calls {
    (@each [$($name:ident)+] $args:tt $call:tt) => { $(system_calls!(@one $name $args $call);)+ };
    (@one $name:ident ($($arg:ident),*) [$($call:tt)+]) => {
        $crate::entry::replace! {
            fn $name($($arg),*) {
                $crate::entry::to_libc!(
                    $crate::entry::call!($($call)+),
                    $crate::sys::next::next!($name($($arg),*) -> isize)
                )
            }
        }
    };
    ($($($name:ident)|+ ($($arg:ident),*) => $($word:ident)+ ($($value:expr),*);)*) => {
        $(system_calls!(@each [$($name)+] ($($arg),*) [$($word)+ ($($value),*)]);)*
    };
}
use system_calls;
