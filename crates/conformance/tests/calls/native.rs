//! The cases that are written in C.

use synctest_conformance::native::*;

cases!(
    c11_threads_and_storage,
    c11_mutexes_and_conditions,
    c11_once,
    exit_runs_cleanups_then_destructors,
    cancel_at_each_point,
    cancel_while_disabled,
    cancel_in_a_condition_wait,
    cancel_asynchronously,
    cancelled_once_runs_again,
    jump_out_of_a_handler,
    threads_that_libc_starts,
    processes_that_libc_starts,
    masks_from_the_older_functions,
    masks_from_jumps,
    masks_from_contexts,
    masks_from_handlers,
    a_context_that_blocks_every_bit,
);
