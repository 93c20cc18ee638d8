//! Each schedule starts from fresh state, whether its process is a new fork or has been rewound.

use crate::order;
use crate::support::*;
use libc::*;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, SystemTime};
use std::{env, fs, mem, process, thread};

/// `$check` must find fresh state in each schedule, although most of them go on to `$change` it.
macro_rules! fresh {
    ($name:ident, $check:expr, $change:expr) => {
        #[synctest::test(schedules = 40)]
        #[allow(unused_unsafe)]
        fn $name() {
            // SAFETY: each call gets valid arguments, in a process that the test has to itself.
            assert!(unsafe { $check });
            order();
            if RandomState::new().hash_one(0) % 4 != 0 {
                // SAFETY: as above.
                let _ = unsafe { $change };
                // SAFETY: as above.
                assert!(!unsafe { $check });
            }
        }
    };
}

static LIST: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static mut ZEROS: [u8; 1 << 20] = [0; _];
static mut ONES: [u8; 1 << 16] = [1; _];
thread_local!(static LOCAL: Cell<u8> = const { Cell::new(0) });

/// A page that the schedule draws, so that schedules keep writing to new ones.
fn some_page(pages: usize) -> usize {
    RandomState::new().hash_one(0) as usize % pages * 4096
}

fn pages_are(start: *const u8, pages: usize, value: u8) -> bool {
    // SAFETY: the caller has that many pages.
    (0..pages).all(|page| unsafe { *start.add(page * 4096) } == value)
}

fresh!(
    a_static_on_the_heap,
    LIST.lock().unwrap().is_empty(),
    *LIST.lock().unwrap() = vec![1; 99_000]
);
fresh!(a_large_block, LIST.lock().unwrap().is_empty(), *LIST.lock().unwrap() = vec![1; 2 << 20]);
fresh!(zeroed_pages, pages_are((&raw const ZEROS).cast(), 256, 0), ZEROS[some_page(256)] = 1);
fresh!(pages_of_the_file, pages_are((&raw const ONES).cast(), 16, 1), ONES[some_page(16)] = 0);
fresh!(a_thread_local, LOCAL.get() == 0, LOCAL.set(1));
fresh!(the_environment, env::var_os("FRESH").is_none(), env::set_var("FRESH", "no"));
fresh!(the_clock, synctest::elapsed() <= HOUR, thread::sleep(HOUR));
fresh!(
    the_calendar,
    SystemTime::now() > SystemTime::UNIX_EPOCH + 99 * HOUR,
    synctest::set_system_time(SystemTime::UNIX_EPOCH)
);
fresh!(the_folder, env::current_dir().unwrap().parent().is_some(), env::set_current_dir("/"));
fresh!(a_descriptor, fcntl(40, F_GETFD) < 0, dup2(STDERR_FILENO, 40));
fresh!(a_descriptors_flag, fcntl(2, F_GETFD) == 0, fcntl(2, F_SETFD, FD_CLOEXEC));
fresh!(a_file, fcntl(41, F_GETFD) < 0, dup2(fs::File::open("/").unwrap().into_raw_fd(), 41));
fresh!(
    a_socket,
    fcntl(42, F_GETFD) < 0,
    dup2(std::net::TcpListener::bind("127.0.0.1:0").unwrap().into_raw_fd(), 42)
);
fresh!(a_mapping, !is_mapped(), map_far_away());
fresh!(a_signals_action, action() == SIG_DFL, signal(SIGUSR1, SIG_IGN));
fresh!(the_signal_mask, !has_signal(|set| pthread_sigmask(SIG_BLOCK, null(), set)), block());
fresh!(a_pending_signal, !has_signal(|set| sigpending(set)), block() + raise(SIGUSR1));
fresh!(an_alarm, timer() == 0, alarm(1_000_000));
fresh!(
    a_limit,
    limit().rlim_max != 77,
    setrlimit(RLIMIT_NOFILE, &rlimit { rlim_cur: 77, rlim_max: 77 })
);
fresh!(a_child, !has_child(), process::Command::new("true").spawn().map(mem::forget));

#[synctest::test(schedules = 40)]
fn other_threads_and_leftovers() {
    static LEFTOVERS: AtomicUsize = AtomicUsize::new(0);
    assert_eq!(LEFTOVERS.load(SeqCst), 0);
    let count = RandomState::new().hash_one(0) % 20;
    let threads: Vec<_> = (0..count).map(|_| thread::spawn(|| LOCAL.replace(1))).collect();
    assert!(threads.into_iter().all(|thread| thread.join().unwrap() == 0));
    if count.is_multiple_of(4) {
        thread::spawn(|| {
            loop {
                LEFTOVERS.fetch_add(1, SeqCst);
                thread::sleep(Duration::from_secs(1));
            }
        });
    }
}

/// An address that nothing else uses, even where a process has only 39 bits.
const FAR_AWAY: *mut c_void = (0x33_usize << 32) as _;

unsafe fn map_far_away() -> *mut c_void {
    let kind = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    // SAFETY: it replaces nothing.
    unsafe { mmap(FAR_AWAY, 4096, PROT_READ | PROT_WRITE, kind, -1, 0) }
}

/// It asks in a way that does not keep the process from being rewound.
unsafe fn is_mapped() -> bool {
    // SAFETY: only the new mapping is removed.
    unsafe { map_far_away() != FAR_AWAY || munmap(FAR_AWAY, 4096) != 0 }
}

/// What `fill` writes.
unsafe fn filled<T>(fill: impl FnOnce(*mut T) -> i32) -> T {
    // SAFETY: the callers' structures are plain integers.
    let mut value = unsafe { mem::zeroed() };
    assert_eq!(fill(&raw mut value), 0);
    value
}

unsafe fn action() -> usize {
    // SAFETY: it only reads the action.
    unsafe { filled(|action| sigaction(SIGUSR1, null(), action)).sa_sigaction }
}

unsafe fn has_signal(fill: impl FnOnce(*mut sigset_t) -> i32) -> bool {
    // SAFETY: the set outlives the call.
    unsafe { sigismember(&filled(fill), SIGUSR1) == 1 }
}

unsafe fn block() -> i32 {
    // SAFETY: the set outlives the call.
    unsafe { pthread_sigmask(SIG_BLOCK, &filled(|set| sigaddset(set, SIGUSR1)), null_mut()) }
}

unsafe fn timer() -> time_t {
    // SAFETY: it only reads the timer.
    let read = |timer: *mut itimerval| unsafe { syscall(SYS_getitimer, ITIMER_REAL, timer) as i32 };
    // SAFETY: the structure is plain integers.
    unsafe { filled(read).it_value.tv_sec }
}

unsafe fn limit() -> rlimit {
    // SAFETY: it only reads the limit.
    unsafe { filled(|limit| getrlimit(RLIMIT_NOFILE, limit)) }
}

unsafe fn has_child() -> bool {
    // SAFETY: the structure outlives the call, which reaps nothing.
    unsafe { waitid(P_ALL, 0, &mut mem::zeroed(), WEXITED | WNOHANG | WNOWAIT) == 0 }
}

const SCHEDULES: usize = 64;

/// A count, and then a process and a digest for each run. To write to it takes no system call.
type Log = [AtomicU64; 1 + 4 * SCHEDULES];

/// The file that `SHARED_LOG` names, which is mapped before `main`.
static LOG: OnceLock<Option<&Log>> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static PREPARE: extern "C" fn() = prepare;

extern "C" fn prepare() {
    let log = env::var_os("SHARED_LOG").map(|path| {
        let file = fs::OpenOptions::new().read(true).write(true).open(path).unwrap();
        let (size, access) = (size_of::<Log>(), PROT_READ | PROT_WRITE);
        // SAFETY: the file is that long, and the mapping is never removed.
        unsafe { &*mmap(null_mut(), size, access, MAP_SHARED, file.as_raw_fd(), 0).cast() }
    });
    LOG.get_or_init(|| log);
}

#[synctest::test]
#[ignore = "fixture"]
fn logs_its_run() {
    println!("some output");
    let (digest, log) = (RandomState::new().hash_one(order()), LOG.get().unwrap().unwrap());
    let place = 1 + 2 * log[0].fetch_add(1, SeqCst) as usize;
    log[place].store(process::id().into(), SeqCst);
    log[place + 1].store(digest, SeqCst);
}

/// The processes and the digests of the fixture's runs under each of these settings.
fn logged(settings: impl Iterator<Item = (&'static str, usize)>) -> [BTreeSet<u64>; 2] {
    let path = scratch("rewound").join("log");
    fs::write(&path, [0; size_of::<Log>()]).unwrap();
    for (name, value) in settings {
        let mut run = fixture("fresh::logs_its_run");
        run.env("SHARED_LOG", &path).env("SYNCTEST_JOBS", "1");
        see(run.env(name, value.to_string())).passed();
    }
    let bytes = fs::read(path).unwrap();
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
    assert_eq!(words[0], SCHEDULES as u64);
    [1, 2].map(|first| words[first..].iter().step_by(2).take(SCHEDULES).copied().collect())
}

#[test]
fn schedules_that_share_a_process_are_the_runs_that_their_seeds_give_alone() {
    let [processes, searched] = logged([("SYNCTEST_SCHEDULES", SCHEDULES)].into_iter());
    let [_, alone] = logged((0..SCHEDULES).map(|seed| ("SYNCTEST_SEED", seed)));
    assert_eq!((searched.len(), &searched), (SCHEDULES, &alone));
    // SAFETY: this turns syscall user dispatch off for a thread that does not use it.
    if cfg!(target_arch = "x86_64") && unsafe { prctl(59, 0_u64, 0_u64, 0_u64, 0_u64) } == 0 {
        assert!(processes.len() < SCHEDULES / 4, "{} processes", processes.len());
    }
}

#[synctest::test(schedules = 200)]
#[ignore = "fixture"]
fn fails_as_it_exits() {
    extern "C" fn handler() {
        // SAFETY: it takes no pointer.
        unsafe { _exit(3) }
    }
    if order() == [2, 1, 0] {
        // SAFETY: the handler is a plain function.
        unsafe { atexit(handler) };
    }
}

#[test]
fn each_schedule_runs_its_exit_handlers() {
    see(&mut fixture("fresh::fails_as_it_exits")).failed().has("exit status: 3");
}
