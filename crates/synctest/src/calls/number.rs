//! The numbers of the older system calls, which aarch64 lacks but its libc still offers.

macro_rules! older {
    ($($name:ident = $stand_in:literal,)*) => {$(
        #[cfg(target_arch = "x86_64")]
        pub use libc::$name;
        #[cfg(not(target_arch = "x86_64"))]
        #[allow(non_upper_case_globals)]
        pub const $name: i64 = $stand_in;
    )*};
}

older! {
    SYS_alarm = -2,
    SYS_dup2 = -3,
    SYS_epoll_create = -4,
    SYS_epoll_wait = -5,
    SYS_eventfd = -6,
    SYS_fork = -7,
    SYS_inotify_init = -8,
    SYS_open = -9,
    SYS_pause = -10,
    SYS_pipe = -11,
    SYS_poll = -12,
    SYS_select = -13,
    SYS_signalfd = -14,
    SYS_time = -15,
    SYS_vfork = -16,
}

pub use libc::*;

#[cfg(target_arch = "aarch64")]
#[allow(non_upper_case_globals)]
pub const SYS_sendfile: i64 = 71;
