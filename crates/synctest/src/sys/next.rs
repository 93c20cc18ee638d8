//! Finds libc's own version of a function that synctest replaces.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Before glibc 2.36, `dlsym(RTLD_NEXT)` gave the oldest version of a symbol. These are the
/// replaced functions whose oldest version behaves differently.
fn version(name: &CStr) -> Option<&'static CStr> {
    match name.to_bytes() {
        _ if cfg!(not(target_arch = "x86_64")) => None,
        b"posix_spawn" | b"posix_spawnp" => Some(c"GLIBC_2.15"),
        b"pthread_cond_clockwait" => None,
        name if name.starts_with(b"pthread_cond_") => Some(c"GLIBC_2.3.2"),
        name if name.starts_with(b"timer_") => Some(c"GLIBC_2.3.3"),
        name if name.starts_with(b"sched_") && name.ends_with(b"affinity") => Some(c"GLIBC_2.3.4"),
        _ => None,
    }
}

/// Stands in for a function that this glibc is too old to have. Callers that look such a function
/// up by name find synctest's, and take `ENOSYS` to mean that they must do without.
extern "C" fn missing() -> isize {
    super::kernel::set_errno(libc::ENOSYS);
    -1
}

#[cold]
pub fn look_up(name: &str, cache: &AtomicUsize) -> usize {
    #[cfg(sanitizer)]
    if let Some(address) = super::sanitizer::interceptor(name) {
        return address;
    }
    let name = CStr::from_bytes_with_nul(name.as_bytes()).expect("`next!` ends the name");
    // SAFETY: both strings end in NUL.
    let found = unsafe {
        match version(name) {
            Some(version) => libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr()),
            None => libc::dlsym(libc::RTLD_NEXT, name.as_ptr()),
        }
    };
    let address = if found.is_null() { missing as *const () as usize } else { found as usize };
    cache.store(address, Relaxed);
    address
}

/// `next!(name(a, b) -> Type)` calls libc's `name`, and is unsafe as that call is. Every argument
/// is an integer or a pointer, so C's variadic functions can be called this way too.
macro_rules! next {
    ($name:ident($($arg:expr),*) -> $result:ty) => {{
        static CACHE: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let address = match CACHE.load(std::sync::atomic::Ordering::Relaxed) {
            0 => $crate::sys::next::look_up(concat!(stringify!($name), "\0"), &CACHE),
            address => address,
        };
        type Function = unsafe extern "C-unwind" fn($($crate::sys::next::next!(@word $arg)),*) -> $result;
        std::mem::transmute::<usize, Function>(address)($($arg as usize),*)
    }};
    (@word $arg:expr) => { usize };
}
pub(crate) use next;
