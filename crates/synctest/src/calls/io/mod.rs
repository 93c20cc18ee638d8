//! The calls on descriptors and files.

pub mod descriptors;
pub mod epoll;
pub mod fifos;
mod file_locks;
pub mod files;
mod message_queues;
mod pipes;
pub mod polling;
mod sockets;
mod splice;
pub mod transfer;
mod waiting;

use super::{FORWARD, RESTART, give, given};
use crate::engine::Handle;
use crate::engine::io::Kind;
use crate::model::Turn;
use crate::sys::arch::Args;
use transfer::Direction::{In, Out};

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
#[allow(non_upper_case_globals, unused_variables)]
pub unsafe fn dispatch(
    engine: &mut Handle,
    number: i64,
    args: &Args,
) -> Option<crate::calls::Reply> {
    use crate::calls::number::*;
    use crate::sys::kernel::args;
    let [a, b, c, ..] = *args;
    // SAFETY: the caller's promise.
    let result = unsafe {
        match number {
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

            _ => return None,
        }
    };
    Some(crate::calls::typed(result))
}
