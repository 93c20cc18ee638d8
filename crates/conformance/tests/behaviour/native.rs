//! Programs in C and C++.

macro_rules! each_takes_an_hour {
    ($($program:ident => $result:expr,)*) => {$(
        #[synctest::test]
        fn $program() {
            use synctest_conformance::{native, time};
            assert_eq!(time::takes(time::HOUR, || native::$program()), $result);
        }
    )*};
}

each_takes_an_hour! {
    stream_lock_holder => 1,
    stream_lock_under_fputs => 1,
    stream_reader_of_a_pipe => 42,
    stream_writer_to_a_pipe => 100_000,
    rounding_modes => 7,
    cxx_threads => 120,
    cxx_condition_variable => 3,
    cxx_timed_locks => 3,
    cxx_call_once => 3,
    cxx_static_guard => 3,
    cxx_futures => 42,
    cxx_exceptions_in_flight => 3,
    cxx_thread_local_destructor => 3,
    cxx_semaphore_and_latch => 3,
}
