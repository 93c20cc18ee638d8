//! Stands in for the engine and the harness on targets where bubbles cannot run.

/// Why nothing runs here. It is a macro because `#[ignore = ...]` takes only a literal.
macro_rules! with_reason {
    ($reason:literal) => {
        const REASON: &str = $reason;

        /// Marks a test as ignored on this target.
        #[doc(hidden)]
        #[macro_export]
        macro_rules! __where_supported {
            ($test:item) => {
                #[ignore = $reason]
                $test
            };
        }
    };
}

#[cfg(unsupported_sanitizer)]
with_reason!("synctest works with AddressSanitizer and LeakSanitizer, and with no other sanitizer");
#[cfg(not(unsupported_sanitizer))]
with_reason!("synctest needs Linux with dynamically linked glibc, on x86-64 or aarch64");

/// No thread is ever in a bubble.
pub mod engine {
    use std::time::{Duration, SystemTime};

    #[derive(PartialEq)]
    pub enum Place {
        Outside,
        Bubble,
    }

    pub fn place() -> Place {
        Place::Outside
    }

    pub fn elapsed() -> Option<Duration> {
        None
    }

    pub fn wait() -> Option<()> {
        None
    }

    pub fn step() -> Option<Option<Duration>> {
        None
    }

    pub fn set_system_time(_: SystemTime) -> Option<()> {
        None
    }

    pub mod hosts {
        use crate::event::{HostNumber, LinkChange, Misuse};

        macro_rules! refuse {
            ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {$(
                pub fn $name($(_: $argument),*) -> Result<$result, Misuse> {
                    Err(Misuse::Outside)
                }
            )*};
        }

        refuse! {
            add(&str) -> (u64, HostNumber);
            enter(u64, HostNumber) -> HostNumber;
            change_link(u64, [HostNumber; 2], bool, LinkChange) -> ();
            reset(u64, [HostNumber; 2], bool) -> ();
            partition(&[HostNumber], &[HostNumber]) -> ();
            heal() -> ();
            check(u64) -> ();
            crash(u64, HostNumber) -> ();
        }

        pub fn leave(_: u64, _: HostNumber) {}
    }
}

/// Every way to start a bubble fails with the reason.
pub mod harness {
    use super::REASON;
    use crate::report::Failure;
    use std::process::ExitCode;
    use synctest_options::Options;

    /// No process does.
    pub fn runs_body() -> bool {
        false
    }

    /// Reached with `--ignored`. To return is the only way to fail a test that should panic.
    pub fn test(_: &[(&str, &str)], should_panic: Option<Option<&str>>, _: fn() -> ExitCode) {
        assert!(should_panic.is_some(), "{REASON}");
        eprintln!("{REASON}");
    }

    #[track_caller]
    pub fn run<T>(_: &Options, _: impl FnOnce() -> T) -> T {
        panic!("{REASON}")
    }

    #[track_caller]
    pub fn try_run<T>(_: &Options, _: impl FnOnce() -> T) -> Result<T, Box<Failure>> {
        panic!("{REASON}")
    }
}
