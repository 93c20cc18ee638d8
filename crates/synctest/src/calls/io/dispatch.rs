//! Decodes the calls on descriptors and files.
//!
//! A handler that must change an argument gets the real call as a closure, which takes what may change.
#![allow(non_upper_case_globals)]

use super::args::{Array, Buffers, Message, Name, Room, headers};
use super::{descriptors, epoll, file_locks, files, kernel_io, message_queues, messages};
use super::{polling, sockets, splice, transfer};
use crate::calls::args::{Arg, Call, In, Out, decode};
use crate::calls::number::*;
use crate::calls::reply::from_kernel;
use crate::calls::{Reply, Stop};
use crate::engine::Handle;
use crate::engine::io::{Direction, Kind};
use crate::model::Stamp;
use crate::sys::arch::{Args, syscall};
use crate::sys::kernel::args;

/// `real!(SYS_name, a, b)` makes that system call. It is unsafe as the call is.
macro_rules! real {
    ($number:expr $(, $arg:expr)*) => { from_kernel(syscall($number, &args!($($arg),*))) };
}

/// A timeout of nothing, or a time that has passed.
static ZERO: Stamp = Stamp { seconds: 0, nanos: 0 };

/// `None` if the call is not of this family.
///
/// # Safety
/// The call is sound with these arguments.
pub unsafe fn dispatch(handle: &mut Handle, number: i64, args: &Args) -> Option<Reply> {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(reply) = moving(handle, number, args) {
            return Some(reply);
        }
        if let Some(reply) = waiting(handle, number, args) {
            return Some(reply);
        }
        if let Some(reply) = making(handle, number, args) {
            return Some(reply);
        }
        on_files(handle, number, args)
    }
}

/// The calls that move data.
unsafe fn moving(handle: &mut Handle, number: i64, &[a, b, c, d, e, f]: &Args) -> Option<Reply> {
    let (fd, no_wait) = (a as i32, SPLICE_F_NONBLOCK as usize);
    let direction = match number {
        SYS_readv | SYS_preadv2 | SYS_recvmsg | SYS_recvmmsg | SYS_mq_timedreceive => Direction::In,
        _ => Direction::Out,
    };
    // SAFETY: the caller's promise, and each handler takes the types of its call.
    Some(unsafe {
        match number {
            SYS_preadv2 | SYS_pwritev2 if (d as i64, f as i32) != (-1, 0) => {
                let call = |fd: i32| real!(number, fd, b, c, d, e, f);
                transfer::with_flags(handle, direction, fd, f as i32, call)
            }
            SYS_readv | SYS_writev | SYS_preadv2 | SYS_pwritev2
                if b == 0 || c as u32 > UIO_MAXIOV as u32 =>
            {
                Err(Stop::Forward)
            }
            SYS_readv | SYS_writev | SYS_preadv2 | SYS_pwritev2 => transfer::transfer(
                handle,
                direction,
                fd,
                Buffers::Many(Array::new(b, c as u32 as usize)),
            ),
            SYS_recvfrom => {
                let size = if e == 0 { 0 } else { f };
                let name = Name::new(e, In::decode(size).get().unwrap_or(0));
                let message = Message::of(Buffers::one(b, c)).with_name(name);
                messages::receive_from(handle, fd, message, d as i32, Out::decode(size))
            }
            SYS_sendto => {
                let mut message = Message::of(Buffers::one(b, c)).with_name(Name::new(e, f as u32));
                messages::by_descriptor(handle, direction, fd, &mut message, d as i32)
            }
            SYS_recvmsg | SYS_sendmsg => {
                messages::one(handle, direction, fd, Arg::decode(b), c as i32)
            }
            SYS_recvmmsg | SYS_sendmmsg => {
                let all = headers(b, (c as u32).min(UIO_MAXIOV as u32) as usize);
                let timeout = In::decode(if number == SYS_recvmmsg { e } else { 0 });
                messages::several(handle, direction, fd, all, d as i32, timeout)
            }
            SYS_sendfile => {
                let call = |from: i32, to: i32, done: usize| real!(number, to, from, c, d - done);
                splice::send_file(handle, [b as i32, fd], d, call)
            }
            SYS_splice => {
                let call = |from: i32, to: i32| real!(number, from, b, to, d, e, f | no_wait);
                splice::splice(handle, [fd, c as i32], f & no_wait != 0, call)
            }
            SYS_tee => {
                let call = |from: i32, to: i32| real!(number, from, to, c, d | no_wait);
                splice::splice(handle, [fd, b as i32], d & no_wait != 0, call)
            }
            SYS_vmsplice => {
                let call = |fd: i32| real!(number, fd, b, c, d | no_wait);
                splice::splice_memory(handle, fd, d & no_wait != 0, call)
            }
            SYS_copy_file_range => files::change(handle, c as i32),
            SYS_mq_timedreceive | SYS_mq_timedsend => {
                let call = |fd: i32| real!(number, fd, b, c, d, &raw const ZERO);
                message_queues::transfer(handle, direction, fd, In::decode(e), call)
            }
            _ => return None,
        }
    })
}

/// The calls that wait for several descriptors, or for requests to the kernel.
unsafe fn waiting(handle: &mut Handle, number: i64, args: &Args) -> Option<Reply> {
    let &[a, b, c, d, e, f] = args;
    let at_once = || Stamp::default();
    // SAFETY: the caller's promise, and each handler takes the types of its call.
    Some(unsafe {
        match number {
            SYS_poll | SYS_ppoll => {
                let entries = Array::new(a, b as u32 as usize);
                let look = || real!(SYS_ppoll, a, b, &mut at_once() as *mut Stamp);
                match number {
                    SYS_poll => {
                        polling::poll(handle, entries, polling::milliseconds(c), None, look)
                    }
                    _ => {
                        polling::timed(handle, In::decode(c), Out::decode(c), |handle, timeout| {
                            polling::poll(handle, entries, timeout, In::decode(d).get(), look)
                        })
                    }
                }
            }
            SYS_select | SYS_pselect6 if (a as i32) < 0 => Err(Stop::Failed(EINVAL)),
            SYS_select | SYS_pselect6 => {
                let count = polling::bits_in_use(a as i32 as usize);
                let sets = [b, c, d].map(|set| Array::new(set, count.div_ceil(64)));
                let look = || real!(SYS_pselect6, count, b, c, d, &mut at_once() as *mut Stamp);
                let mask = if number == SYS_select { None } else { In::<usize>::decode(f).get() };
                let mask = In::decode(mask.unwrap_or(0)).get();
                let wait = |handle: &mut Handle, timeout| {
                    polling::select(handle, count, sets, timeout, mask, look)
                };
                match number {
                    SYS_select => {
                        polling::timed_coarsely(handle, In::decode(e), Out::decode(e), wait)
                    }
                    _ => polling::timed(handle, In::decode(e), Out::decode(e), wait),
                }
            }
            SYS_epoll_pwait => epoll::wait(
                handle,
                a as i32,
                epoll::Events::new(b, c),
                polling::milliseconds(d),
                In::decode(e).get(),
            ),
            SYS_epoll_pwait2 => {
                polling::timed(handle, In::decode(d), Out::decode(0), |handle, timeout| {
                    epoll::wait(
                        handle,
                        a as i32,
                        epoll::Events::new(b, c),
                        timeout,
                        In::decode(e).get(),
                    )
                })
            }
            SYS_epoll_ctl => epoll::control(
                handle,
                [a as i32, b as i32, c as i32],
                In::decode(d),
                Call::new(number, *args),
            ),

            SYS_io_uring_setup => {
                kernel_io::make_ring(handle, In::decode(b), Call::new(number, *args))
            }
            SYS_io_uring_register => decode!(kernel_io::register(handle, b)),
            SYS_io_uring_enter => {
                let wait = kernel_io::RingWait::decode(c as u32, d as u32, e, f);
                let call = |fd: i32, count: u32, flags: u32| real!(number, fd, count, 0, flags);
                kernel_io::enter(handle, a as i32, b as u32, d as u32, wait, call)
            }
            SYS_io_submit => decode!(kernel_io::submit(handle, a)),
            SYS_io_destroy => kernel_io::destroy(handle, a as u64, Call::new(number, *args)),
            SYS_io_getevents if (0..=c as i64).contains(&(b as i64)) => {
                // An event is four words.
                let call =
                    |done: usize| real!(number, a, 0, c - done, d + 32 * done, &raw const ZERO);
                kernel_io::get_events(handle, a as u64, b, In::decode(e), call)
            }
            _ => return None,
        }
    })
}

/// The calls that make, set up and close descriptors.
unsafe fn making(handle: &mut Handle, number: i64, args: &Args) -> Option<Reply> {
    use descriptors::{create, create_pair, duplicate};
    let (&[a, b, c, d, e, _], fd) = (args, args[0] as i32);
    // SAFETY: the caller's promise, and each handler takes the types of its call.
    Some(unsafe {
        let call = Call::new(number, *args);
        let on = |fd: i32| real!(number, fd, b, c, d, e);
        match number {
            SYS_socket => create(handle, call, sockets::kind(handle, fd, b as i32, c as i32)),
            SYS_socketpair => create_pair(
                handle,
                call,
                In::decode(d),
                sockets::kind(handle, fd, b as i32, c as i32),
            ),
            SYS_bind => sockets::bind(handle, fd, Name::new(b, c as u32), on),
            SYS_listen => sockets::listen(handle, fd, b as i32, on),
            SYS_shutdown => sockets::shut_down(handle, fd, b as i32, on),
            SYS_connect => sockets::connect(handle, fd, Name::new(b, c as u32), on),
            SYS_accept => sockets::accept(handle, fd, 0, Room::new(b, if b == 0 { 0 } else { c })),
            SYS_accept4 => {
                sockets::accept(handle, fd, d as i32, Room::new(b, if b == 0 { 0 } else { c }))
            }
            SYS_getsockname => sockets::name(handle, fd, false, Room::new(b, c)),
            SYS_getpeername => sockets::name(handle, fd, true, Room::new(b, c)),
            SYS_setsockopt => {
                let value = Array::new(d, (e as i32).max(0) as usize / 4);
                sockets::set_option(handle, fd, [b as i32, c as i32], value, on)
            }
            SYS_getsockopt => {
                sockets::get_option(handle, fd, [b as i32, c as i32], Room::new(d, e), on)
            }

            SYS_epoll_create if fd <= 0 => Err(Stop::Forward),
            SYS_epoll_create => create(handle, Call::new(SYS_epoll_create1, args!()), Kind::Epoll),
            SYS_epoll_create1 => create(handle, call, Kind::Epoll),
            SYS_eventfd => create(handle, Call::new(SYS_eventfd2, args!(a)), Kind::EventFd(None)),
            SYS_eventfd2 => create(handle, call, Kind::EventFd(None)),
            SYS_inotify_init => {
                create(handle, Call::new(SYS_inotify_init1, args!()), Kind::Listener)
            }
            SYS_inotify_init1 => create(handle, call, Kind::Listener),
            SYS_pidfd_open => create(handle, call, Kind::Process),
            SYS_pipe => {
                create_pair(handle, Call::new(SYS_pipe2, args!(a)), In::decode(a), Kind::Pipe(None))
            }
            SYS_pipe2 => create_pair(handle, call, In::decode(a), Kind::Pipe(None)),
            SYS_mq_open => {
                message_queues::open(handle, b as i32, |flags| real!(number, a, flags, c, d))
            }

            SYS_close => descriptors::close(handle, fd),
            SYS_close_range => {
                descriptors::close_range(handle, [a, b, c].map(|word| word as u32), |first| {
                    real!(number, first, b, c)
                })
            }
            SYS_dup => duplicate(handle, fd, None, call),
            SYS_dup2 if fd == b as i32 => Err(Stop::Forward),
            SYS_dup2 => duplicate(handle, fd, Some(b as i32), Call::new(SYS_dup3, args!(a, b))),
            SYS_dup3 => duplicate(handle, fd, Some(b as i32), call),
            SYS_fcntl if matches!(b as i32, F_DUPFD | F_DUPFD_CLOEXEC) => {
                duplicate(handle, fd, None, call)
            }
            SYS_fcntl if b as i32 == F_SETFL => sockets::set_flags(handle, fd, call),
            SYS_ioctl if [FIONBIO as u32, FIOASYNC as u32].contains(&(b as u32)) => {
                sockets::set_flags(handle, fd, call)
            }
            SYS_ioctl if b as u32 == FIONREAD as u32 => {
                sockets::count_queued(handle, fd, false, Out::decode(c))
                    .unwrap_or_else(|| descriptors::count_unread(handle, fd))
            }
            SYS_ioctl if b as u32 == TIOCOUTQ as u32 => {
                sockets::count_queued(handle, fd, true, Out::decode(c))?
            }
            _ => return None,
        }
    })
}

/// The calls that lock, change or ask about a file.
unsafe fn on_files(handle: &mut Handle, number: i64, args: &Args) -> Option<Reply> {
    let (&[a, b, c, d, e, _], fd) = (args, args[0] as i32);
    // SAFETY: the caller's promise, and each handler takes the types of its call.
    Some(unsafe {
        let call = Call::new(number, *args);
        let entry =
            |folder: usize, path| files::Entry { folder: folder as i32, path: Arg::decode(path) };
        let here = AT_FDCWD as usize;
        match number {
            SYS_flock => {
                file_locks::whole(handle, fd, b as i32, |fd| real!(number, fd, b as i32 | LOCK_NB))
            }
            SYS_fcntl if matches!(b as i32, F_SETLK | F_SETLKW | F_OFD_SETLK | F_OFD_SETLKW) => {
                let call = |fd: i32, command: i32, lock: &mut flock| {
                    real!(number, fd, command, lock as *mut flock)
                };
                file_locks::record(handle, fd, b as i32, In::decode(c), call)
            }
            SYS_open => files::open(
                handle,
                entry(here, a),
                b as i32,
                Call::new(SYS_openat, args!(here, a, b, c)),
            ),
            SYS_openat => files::open(handle, entry(a, b), c as i32, call),
            SYS_pwrite64 | SYS_pwritev | SYS_ftruncate | SYS_fallocate => files::change(handle, fd),
            SYS_truncate => files::truncate(handle, entry(here, a), call),
            SYS_mkdirat | SYS_mknodat => files::make(handle, entry(a, b), call),
            SYS_symlinkat => files::change_folders(handle, &[entry(b, c)], call),
            SYS_linkat => files::change_folders(handle, &[entry(c, d)], call),
            SYS_unlinkat => files::change_folders(handle, &[entry(a, b)], call),
            SYS_renameat2 => files::change_folders(handle, &[entry(a, b), entry(c, d)], call),
            SYS_utimensat => files::set_times(handle, entry(a, b), In::decode(c), call),
            SYS_fstat => files::stat(handle, entry(a, 0), Array::new(b, 1), call),
            SYS_newfstatat => files::stat(handle, entry(a, b), Array::new(c, 1), call),
            SYS_statx => files::stat_extended(handle, entry(a, b), Array::new(e, 1), call),
            SYS_faccessat | SYS_faccessat2 => files::access(handle, entry(a, b)),
            _ => return None,
        }
    })
}
