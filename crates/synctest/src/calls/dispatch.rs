//! From a system call's number to its handler.
#![allow(non_upper_case_globals)]

use super::number::*;
use super::transfer::Direction::{In, Out};
use super::{FORWARD, clocks, descriptors, entropy, epoll, file_locks, files, futex, polling};
use super::{message_queues, processes, pthread, signals, sockets, splice, timers, transfer};
use crate::engine::Engine;
use crate::engine::world::Kind;
use crate::model::Turn;
use crate::sys::arch::Args;
use crate::sys::kernel::args;

/// A panic in the engine must not unwind into the program, and this ABI makes it abort.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe extern "C" fn dispatch(engine: &mut Engine, number: i64, args: &Args) -> isize {
    // SAFETY: each handler is unsafe only as its call is.
    let result = unsafe {
        match number {
            SYS_futex => futex::futex(engine, args, false),
            SYS_clock_nanosleep => clocks::sleep(engine, args),
            SYS_clock_gettime => clocks::read_clock(engine, args[0] as i32, args[1]),
            SYS_sched_yield => clocks::give_way(engine),
            SYS_epoll_wait => epoll::wait(engine, args, polling::milliseconds(args[3]), 0),
            SYS_read => transfer::buffer(engine, In, args),
            SYS_write => transfer::buffer(engine, Out, args),
            _ => dispatch_rest(engine, number, args),
        }
    };
    if result == FORWARD {
        engine.probe.real_calls += 1;
    }
    result
}

/// Apart from the commonest calls, whose frame it would enlarge in a debug build.
#[inline(never)]
unsafe fn dispatch_rest(engine: &mut Engine, number: i64, args: &Args) -> isize {
    let [a, b, c, ..] = *args;
    // SAFETY: each handler is unsafe only as its call is.
    unsafe {
        match number {
            SYS_gettimeofday => clocks::time_of_day(engine, args),
            SYS_time => clocks::seconds(engine, a),
            SYS_clock_settime => clocks::set_clock(engine, args),
            SYS_settimeofday => clocks::set_time_of_day(engine, args),
            SYS_nanosleep => clocks::sleep(engine, &args!(CLOCK_MONOTONIC, 0, a, b)),
            SYS_getrandom => entropy::get_random(engine, args),

            SYS_readv | SYS_preadv2 => transfer::vector(engine, In, number, args),
            SYS_writev | SYS_pwritev2 => transfer::vector(engine, Out, number, args),
            SYS_recvfrom => transfer::addressed(engine, In, args),
            SYS_sendto => transfer::addressed(engine, Out, args),
            SYS_recvmsg => transfer::message(engine, In, args),
            SYS_sendmsg => transfer::message(engine, Out, args),
            SYS_recvmmsg => transfer::messages(engine, In, args),
            SYS_sendmmsg => transfer::messages(engine, Out, args),
            SYS_sendfile => splice::send_file(engine, args),
            SYS_vmsplice => splice::splice_memory(engine, args),
            SYS_splice | SYS_copy_file_range => {
                splice::splice(engine, number, args, a as i32, c as i32)
            }
            SYS_tee => splice::splice(engine, number, args, a as i32, b as i32),

            SYS_mq_timedreceive => message_queues::transfer(engine, In, number, args),
            SYS_mq_timedsend => message_queues::transfer(engine, Out, number, args),
            // As on a kernel before 5.16, so that the caller falls back on `futex`.
            SYS_futex_waitv => -ENOSYS as isize,

            SYS_socket => sockets::create(engine, args),
            SYS_socketpair => sockets::create_pair(engine, args),
            SYS_bind | SYS_listen | SYS_shutdown => sockets::configure(engine, number, args),
            SYS_connect => sockets::connect(engine, args),
            SYS_accept => sockets::accept(engine, &args!(a, b, c, 0)),
            SYS_accept4 => sockets::accept(engine, args),
            SYS_setsockopt => sockets::set_option(engine, args),
            SYS_getsockopt => sockets::get_option(engine, args),

            SYS_poll => polling::poll(engine, args, polling::milliseconds(c), 0),
            SYS_ppoll => polling::ppoll(engine, args),
            SYS_select => polling::select(engine, args),
            SYS_pselect6 => polling::pselect(engine, args),
            SYS_epoll_pwait => epoll::wait(engine, args, polling::milliseconds(args[3]), args[4]),
            SYS_epoll_pwait2 => epoll::wait_precisely(engine, args),
            SYS_epoll_ctl => epoll::control(engine, args),

            SYS_epoll_create if a as i32 <= 0 => FORWARD,
            SYS_epoll_create => {
                descriptors::create(engine, SYS_epoll_create1, &args!(), Kind::Epoll)
            }
            SYS_epoll_create1 => descriptors::create(engine, number, args, Kind::Epoll),
            SYS_eventfd => {
                descriptors::create(engine, SYS_eventfd2, &args!(a), Kind::EventFd(None))
            }
            SYS_eventfd2 => descriptors::create(engine, number, args, Kind::EventFd(None)),
            SYS_inotify_init => {
                descriptors::create(engine, SYS_inotify_init1, &args!(), Kind::Listener)
            }
            SYS_inotify_init1 => descriptors::create(engine, number, args, Kind::Listener),
            SYS_pidfd_open => descriptors::create(engine, number, args, Kind::Process),
            SYS_signalfd => signals::create_reader(engine, &args!(a, b, c)),
            SYS_signalfd4 => signals::create_reader(engine, args),
            SYS_pipe => descriptors::pipe(engine, &args!(a)),
            SYS_pipe2 => descriptors::pipe(engine, args),
            SYS_close => descriptors::close(engine, a as i32),
            SYS_close_range => descriptors::close_range(engine, args),
            SYS_dup => descriptors::duplicate(engine, number, args),
            SYS_dup2 if a as i32 == b as i32 => FORWARD,
            SYS_dup2 => descriptors::duplicate(engine, SYS_dup3, &args!(a, b)),
            SYS_dup3 => descriptors::duplicate(engine, number, args),
            SYS_fcntl => match b as i32 {
                F_DUPFD | F_DUPFD_CLOEXEC => descriptors::duplicate(engine, number, args),
                F_SETLK | F_SETLKW | F_OFD_SETLK | F_OFD_SETLKW => {
                    file_locks::record_lock(engine, args)
                }
                _ => FORWARD,
            },
            SYS_flock => file_locks::flock(engine, args),

            SYS_open => files::open(engine, &args!(AT_FDCWD, a, b, c)),
            SYS_openat => files::open(engine, args),
            SYS_pwrite64 | SYS_pwritev | SYS_ftruncate | SYS_fallocate => {
                files::change(engine, a as i32)
            }
            SYS_mkdirat | SYS_unlinkat | SYS_renameat2 => {
                files::change_folder(engine, number, args)
            }
            SYS_utimensat => files::set_times(engine, args),
            SYS_fstat => files::stat(engine, &args!(a, c"".as_ptr(), b, AT_EMPTY_PATH)),
            SYS_newfstatat => files::stat(engine, args),
            SYS_faccessat => files::access(engine, args),
            SYS_ioctl if b as u32 == FIONREAD as u32 => {
                engine.turn(Turn::Poll);
                FORWARD
            }
            SYS_statx => files::statx(engine, args),

            SYS_timerfd_create => timers::create_descriptor(engine, args),
            SYS_timerfd_settime => timers::set_descriptor(engine, args),
            SYS_timerfd_gettime => timers::get_descriptor(engine, args),
            SYS_alarm => timers::alarm(engine, a as u32),
            SYS_setitimer | SYS_getitimer => timers::interval_timer(engine, number, args),
            SYS_timer_create => timers::create(engine, args),
            SYS_timer_settime | SYS_timer_gettime | SYS_timer_getoverrun | SYS_timer_delete => {
                timers::operate(engine, number, args)
            }

            SYS_rt_sigprocmask => signals::change_mask(engine, args),
            SYS_rt_sigaction => signals::change_action(args),
            SYS_rt_sigpending => signals::pending(engine, a),
            SYS_rt_sigtimedwait => signals::take(engine, args),
            SYS_rt_sigsuspend => signals::suspend(engine, a),
            SYS_pause => signals::suspend(engine, 0),
            SYS_sigaltstack => signals::alternate_stack(engine, args),
            SYS_kill | SYS_tkill | SYS_tgkill | SYS_rt_sigqueueinfo | SYS_rt_tgsigqueueinfo => {
                signals::send(engine, number, args)
            }

            SYS_gettid => engine.threads.hosts[engine.model.current].thread_id as isize,
            SYS_prctl => pthread::threads::control(engine, args),
            SYS_sched_setaffinity | SYS_sched_getaffinity => {
                pthread::threads::on_lender(engine, number, args, 0)
            }
            SYS_setpriority | SYS_getpriority if a as u32 == PRIO_PROCESS => {
                pthread::threads::on_lender(engine, number, args, 1)
            }
            SYS_wait4 | SYS_waitid => processes::wait(engine, number, args),
            SYS_fork | SYS_vfork => processes::fork(engine, SYS_clone, &args!(SIGCHLD)),
            SYS_clone | SYS_clone3 => processes::fork(engine, number, args),
            _ => FORWARD,
        }
    }
}
