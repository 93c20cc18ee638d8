//! The C and C++ code in `native/`.

use std::ffi::c_long;

// SAFETY: these match their definitions, and none has a precondition.
unsafe extern "C" {
    /// Cases for the comparison with the kernel.
    pub safe fn c11_threads_and_storage();
    pub safe fn c11_mutexes_and_conditions();
    pub safe fn c11_once();
    pub safe fn exit_runs_cleanups_then_destructors();
    pub safe fn cancel_at_each_point();
    pub safe fn cancel_while_disabled();
    pub safe fn cancel_in_a_condition_wait();
    pub safe fn cancel_asynchronously();
    pub safe fn cancelled_once_runs_again();
    pub safe fn jump_out_of_a_handler();
    pub safe fn threads_that_libc_starts();
    pub safe fn processes_that_libc_starts();
    pub safe fn masks_from_the_older_functions();
    pub safe fn masks_from_jumps();
    pub safe fn masks_from_contexts();
    pub safe fn masks_from_handlers();
    pub safe fn a_context_that_blocks_every_bit();

    /// Programs that wait for whole hours. Each returns what its definition says.
    pub safe fn stream_lock_holder() -> c_long;
    pub safe fn stream_lock_under_fputs() -> c_long;
    pub safe fn stream_reader_of_a_pipe() -> c_long;
    pub safe fn stream_writer_to_a_pipe() -> c_long;
    pub safe fn rounding_modes() -> c_long;
    pub safe fn cxx_threads() -> c_long;
    pub safe fn cxx_condition_variable() -> c_long;
    pub safe fn cxx_timed_locks() -> c_long;
    pub safe fn cxx_call_once() -> c_long;
    pub safe fn cxx_static_guard() -> c_long;
    pub safe fn cxx_futures() -> c_long;
    pub safe fn cxx_exceptions_in_flight() -> c_long;
    pub safe fn cxx_thread_local_destructor() -> c_long;
    pub safe fn cxx_semaphore_and_latch() -> c_long;

    // A computation that looks like a spin.
    pub safe fn count_down_in_memory() -> c_long;
}
