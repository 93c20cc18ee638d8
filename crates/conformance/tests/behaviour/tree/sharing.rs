//! What processes share wakes them at once, and holds no clock.

use super::*;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::ptr::{null, null_mut};

/// Asserts that `wait` ends just when a child does `act`, and the other way round.
#[track_caller]
fn both_ways(wait: impl Fn(), act: impl Fn()) {
    let late = || {
        sleep(HOUR);
        act();
        sleep(HOUR);
    };
    let child = fork(late);
    takes(HOUR, &wait);
    join(child);
    let child = fork(|| takes(HOUR, &wait));
    late();
    join(child);
}

#[synctest::test]
fn a_pipe() {
    let (reader, writer) = std::io::pipe().unwrap();
    both_ways(|| (&reader).read_exact(&mut [0]).unwrap(), || (&writer).write_all(b"x").unwrap());
}

#[synctest::test]
fn a_long_pipeline_through_stdio() {
    assert_eq!(takes(NO_TIME, || run("seq 100000 | tac | sed -n '$p'")), "1");
}

#[synctest::test]
fn a_fifo() {
    let folder = tempfile::tempdir().unwrap();
    let script = "mkfifo f; (sleep 3600; (sleep 3600; echo a) >f) & timeout 7201 cat f";
    assert_eq!(takes(HOUR * 2, || output(shell(script).current_dir(&folder))), "a");
}

#[synctest::test]
fn a_fifo_whose_reader_closes_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let script = "mkfifo f; (: >f; echo a) & sleep 3600; : <>f; wait";
    assert_eq!(takes(HOUR, || output(shell(script).current_dir(&folder))), "a");
}

#[synctest::test]
fn a_unix_listener() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let server = fork(|| {
        let mut client = UnixListener::bind(&path).unwrap().accept().unwrap().0;
        client.read_exact(&mut [0]).unwrap();
        sleep(HOUR);
    });
    synctest::wait();
    let mut stream = UnixStream::connect(&path).unwrap();
    sleep(HOUR);
    stream.write_all(b"x").unwrap();
    assert_eq!(takes(HOUR, || stream.read(&mut [0]).unwrap()), 0);
    join(server);
}

#[synctest::test]
fn an_eventfd() {
    // SAFETY: the descriptor is new.
    let file = unsafe { File::from_raw_fd(libc::eventfd(0, 0)) };
    both_ways(
        || (&file).read_exact(&mut [0; 8]).unwrap(),
        || (&file).write_all(&1_u64.to_ne_bytes()).unwrap(),
    );
}

#[test]
fn an_eventfd_from_outside_leaves_the_others_inside() {
    // SAFETY: the descriptor is new. It is not closed by an exec, so the test's process inherits it.
    let _inherited = unsafe { File::from_raw_fd(libc::eventfd(0, 0)) };
    let mut test = std::process::Command::new(std::env::current_exe().unwrap());
    test.args(["--exact", "tree::sharing::an_eventfd"]);
    assert!(output(&mut test).contains("1 passed"));
}

#[synctest::test]
fn a_passed_descriptor() {
    use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
    use std::io::{IoSlice, IoSliceMut};
    use std::os::fd::AsFd;
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut room = [std::mem::MaybeUninit::uninit(); 64];
    let child = fork(|| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let (passed, mut control) = ([reader.as_fd()], SendAncillaryBuffer::new(&mut room));
        control.push(SendAncillaryMessage::ScmRights(&passed));
        sendmsg(&theirs, &[IoSlice::new(b"x")], &mut control, SendFlags::empty()).unwrap();
        sleep(HOUR);
        writer.write_all(b"x").unwrap();
    });
    let mut control = RecvAncillaryBuffer::new(&mut room);
    recvmsg(&ours, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty()).unwrap();
    let Some(RecvAncillaryMessage::ScmRights(mut passed)) = control.drain().next() else {
        panic!()
    };
    let reader: OwnedFd = passed.next().unwrap();
    takes(HOUR, || File::from(reader).read_exact(&mut [0]).unwrap());
    join(child);
}

#[synctest::test]
fn a_semaphore_that_each_process_maps_for_itself() {
    let name = std::ffi::CString::new(format!("/synctest-{}", std::process::id())).unwrap();
    // SAFETY: the name is a string, and each semaphore is used while it is open.
    unsafe {
        let with = |action: unsafe extern "C" fn(*mut libc::sem_t) -> i32| {
            let _elsewhere = shared::<[u8; 8192]>();
            let semaphore = libc::sem_open(name.as_ptr(), libc::O_CREAT, 0o600, 0);
            assert_eq!((action(semaphore), libc::sem_close(semaphore)), (0, 0));
        };
        both_ways(|| with(libc::sem_wait), || with(libc::sem_post));
        libc::sem_unlink(name.as_ptr());
    }
}

#[synctest::test]
fn a_futex_whose_word_does_not_change() {
    let (word, limit) = (shared::<u32>(), spec(HOUR * 2));
    // SAFETY: the word stays mapped, and the limit is a `timespec`.
    let call = |operation: i32, value: u32| unsafe {
        libc::syscall(libc::SYS_futex, word, operation, value, &limit)
    };
    both_ways(
        || assert_eq!(call(libc::FUTEX_WAIT, 0), 0),
        || assert_eq!(call(libc::FUTEX_WAKE, 1), 1),
    );
}

fn shared_mutex(robustness: i32) -> *mut libc::pthread_mutex_t {
    // SAFETY: the attributes are plain data, and the mutex stays mapped.
    unsafe {
        let (mut attributes, mutex) = (std::mem::zeroed(), shared());
        libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
        libc::pthread_mutexattr_setrobust(&mut attributes, robustness);
        libc::pthread_mutex_init(mutex, &attributes);
        mutex
    }
}

#[synctest::test]
fn a_condition_variable_that_is_awaited_before_the_first_child() {
    let (mutex, condition) = (shared_mutex(0) as usize, shared::<libc::pthread_cond_t>() as usize);
    // SAFETY: both stay mapped, and the attributes are plain data.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_condattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
        libc::pthread_cond_init(condition as _, &attributes);
        let wait = move || {
            libc::pthread_mutex_lock(mutex as _);
            libc::pthread_cond_wait(condition as _, mutex as _);
            libc::pthread_mutex_unlock(mutex as _);
        };
        let early = thread::spawn(move || takes(HOUR, wait));
        synctest::wait();
        both_ways(wait, || _ = libc::pthread_cond_broadcast(condition as _));
        early.join().unwrap();
    }
}

#[synctest::test]
fn a_robust_mutex_whose_owner_is_killed() {
    let mutex = shared_mutex(libc::PTHREAD_MUTEX_ROBUST);
    // SAFETY: the mutex stays mapped.
    let lock = || unsafe { libc::pthread_mutex_lock(mutex) };
    let owner = fork(|| {
        lock();
        sleep(HOUR * 2);
    });
    synctest::wait();
    after(HOUR, move || kill(owner, libc::SIGKILL));
    assert_eq!(takes(HOUR, lock), libc::EOWNERDEAD);
}

#[synctest::test]
fn a_spin_on_shared_memory() {
    let flag = counter();
    let child = fork(|| {
        while flag.load(SeqCst) == 0 {
            std::hint::spin_loop();
        }
    });
    sleep(ms(50));
    flag.store(1, SeqCst);
    join(child);
}

#[synctest::test]
fn a_set_of_semaphores() {
    // SAFETY: each call has one operation, which outlives it.
    unsafe {
        let set = libc::semget(libc::IPC_PRIVATE, 1, 0o600);
        let change = |sem_op| {
            assert_eq!(libc::semop(set, &mut libc::sembuf { sem_num: 0, sem_op, sem_flg: 0 }, 1), 0)
        };
        both_ways(|| change(-1), || change(1));
        libc::semctl(set, 0, libc::IPC_RMID);
    }
}

#[synctest::test]
fn file_locks() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let lock = |file: &File, command| {
        // SAFETY: zeros are the whole file, and the range outlives the call.
        unsafe {
            let range = libc::flock { l_type: libc::F_WRLCK as i16, ..std::mem::zeroed() };
            match command {
                0 => file.lock().unwrap(),
                _ => assert_eq!(libc::fcntl(file.as_raw_fd(), command, &range), 0),
            }
        }
    };
    for command in [0, libc::F_SETLKW, libc::F_OFD_SETLKW] {
        let child = fork(|| {
            let held = file.reopen().unwrap();
            lock(&held, command);
            sleep(HOUR);
            drop(held);
            sleep(HOUR);
        });
        synctest::wait();
        takes(HOUR, || lock(&file.reopen().unwrap(), command));
        join(child);
    }
}

#[synctest::test]
fn a_signal_that_a_signalfd_in_an_epoll_instance_reads() {
    let child = fork(|| {
        // SAFETY: the set and the event are plain data, which outlive the calls.
        unsafe {
            let (mut set, mut event) =
                (std::mem::zeroed(), libc::epoll_event { events: 1, u64: 0 });
            libc::sigaddset(&mut set, libc::SIGURG);
            libc::sigprocmask(libc::SIG_BLOCK, &set, null_mut());
            let (epoll, signals) = (libc::epoll_create1(0), libc::signalfd(-1, &set, 0));
            libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, signals, &mut event);
            assert_eq!(
                takes(HOUR, || libc::epoll_pwait(epoll, &mut event, 1, 7_200_000, null())),
                1
            );
        }
    });
    sleep(HOUR);
    kill(child, libc::SIGURG);
    join(child);
}

#[synctest::test]
fn a_signal_to_a_group() {
    let script = "set -m; (trap 'echo caught; exit' TERM; sleep 7200 & wait) & sleep 3600; kill -- -$!; wait";
    assert_eq!(takes(HOUR, || run(&format!("exec 2>&-; {script}"))), "caught");
}

#[synctest::test]
#[tokio::test]
async fn tokio_waits_for_a_child() {
    let mut child = tokio::process::Command::new("sleep").arg("7200").spawn().unwrap();
    tokio::time::timeout(HOUR, child.wait()).await.unwrap_err();
    assert!(child.wait().await.unwrap().success());
    assert_eq!(elapsed(), HOUR * 2);
}
