//! The calendar, and steps of it.

use crate::prelude::*;
use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, TIMER_ABSTIME, clockid_t, timespec};
use std::fs::File;
use std::os::fd::FromRawFd;
use std::ptr::null_mut;
use synctest::set_system_time;

#[synctest::test]
fn it_starts_with_the_year_2000() {
    sleep(ms(1500));
    assert_eq!(SystemTime::now(), UNIX_EPOCH + ms(946_684_801_500));
}

#[synctest::test(start = "2038-01-19T03:14:07Z")]
fn it_runs_on_past_32_bits() {
    sleep(secs(1));
    // SAFETY: `time` accepts null.
    assert_eq!(unsafe { libc::time(null_mut()) }, 1 << 31);
}

fn sleep_until(clock: clockid_t, end: timespec) {
    // SAFETY: `end` is valid, and the remainder is optional.
    assert_eq!(unsafe { libc::clock_nanosleep(clock, TIMER_ABSTIME, &end, null_mut()) }, 0);
}

fn condition_until(end: timespec) {
    let (mut mutex, mut condition) =
        (libc::PTHREAD_MUTEX_INITIALIZER, libc::PTHREAD_COND_INITIALIZER);
    // SAFETY: both are initialised, and neither moves.
    unsafe {
        libc::pthread_mutex_lock(&mut mutex);
        assert_eq!(libc::pthread_cond_timedwait(&mut condition, &mut mutex, &end), libc::ETIMEDOUT);
    }
}

fn calendar_timer(flags: i32, end: timespec) -> File {
    let setting = libc::itimerspec { it_value: end, it_interval: spec(NO_TIME) };
    // SAFETY: the setting is valid, and the new descriptor has no other owner.
    unsafe {
        let fd = libc::timerfd_create(CLOCK_REALTIME, 0);
        assert_eq!(libc::timerfd_settime(fd, flags, &setting, null_mut()), 0);
        File::from_raw_fd(fd)
    }
}

/// When three waits for a calendar time an hour away end, and then three waits for an hour to
/// pass, if the calendar is stepped after a minute.
fn ends_with(step: fn(SystemTime) -> SystemTime) -> [Duration; 6] {
    let end = deadline(CLOCK_REALTIME, HOUR);
    after(secs(60), move || set_system_time(step(SystemTime::now())));
    side_by_side(|index| {
        match index {
            0 => sleep_until(CLOCK_REALTIME, end),
            1 => condition_until(end),
            2 => calendar_timer(libc::TFD_TIMER_ABSTIME, end).read_exact(&mut [0; 8]).unwrap(),
            3 => sleep_until(CLOCK_MONOTONIC, deadline(CLOCK_MONOTONIC, HOUR)),
            4 => calendar_timer(0, spec(HOUR)).read_exact(&mut [0; 8]).unwrap(),
            _ => thread::park_timeout(HOUR),
        }
        elapsed()
    })
}

#[synctest::test]
fn a_step_forward_brings_only_calendar_waits_nearer() {
    assert_eq!(ends_with(|now| now + HOUR / 2), [[HOUR / 2; 3], [HOUR; 3]].as_flattened());
}

#[synctest::test]
fn a_step_past_their_deadline_ends_calendar_waits_at_once() {
    assert_eq!(ends_with(|now| now + HOUR * 5), [[secs(60); 3], [HOUR; 3]].as_flattened());
}

#[synctest::test]
fn a_step_back_puts_off_only_calendar_waits() {
    assert_eq!(ends_with(|now| now - HOUR), [[HOUR * 2; 3], [HOUR; 3]].as_flattened());
}

#[synctest::test]
fn a_step_cancels_a_timer_that_asked_to_be_told() {
    let flags = libc::TFD_TIMER_ABSTIME | libc::TFD_TIMER_CANCEL_ON_SET;
    let mut timer = calendar_timer(flags, deadline(CLOCK_REALTIME, HOUR));
    after(secs(1), || set_system_time(SystemTime::now() - secs(5)));
    let error = takes(secs(1), || timer.read(&mut [0; 8])).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::ECANCELED));
}

#[synctest::test]
fn files_keep_the_time_at_which_each_was_written() {
    let folder = tempfile::tempdir().unwrap();
    let written = [0, 1, 2, 3].map(|index| {
        sleep(HOUR);
        if index == 2 {
            set_system_time(UNIX_EPOCH + secs(1_500_000_000));
        }
        let path = folder.path().join(index.to_string());
        std::fs::write(&path, "text").unwrap();
        (path, SystemTime::now())
    });
    sleep(HOUR);
    for (path, time) in written {
        assert_eq!(path.metadata().unwrap().modified().unwrap(), time);
    }
}

#[synctest::test]
fn a_file_that_is_written_each_minute_shows_each_write() {
    let mut file = tempfile::tempfile().unwrap();
    for _ in 0..50 {
        file.write_all(b"line\n").unwrap();
        sleep(secs(60));
        assert_eq!(file.metadata().unwrap().modified().unwrap().elapsed().unwrap(), secs(60));
    }
}

#[synctest::test]
fn a_time_that_was_set_by_hand_ends_at_a_write_that_passes_no_symbol() {
    let file = tempfile::tempfile().unwrap();
    file.set_modified(std::time::UNIX_EPOCH + secs(1000)).unwrap();
    // SAFETY: the stream has a descriptor of its own, and the strings end in NUL.
    unsafe {
        let stream = libc::fdopen(libc::dup(std::os::fd::AsRawFd::as_raw_fd(&file)), c"w".as_ptr());
        libc::fputs(c"line".as_ptr(), stream);
        libc::fclose(stream);
    }
    let (status, now) = (file.metadata().unwrap(), std::time::SystemTime::now());
    assert_eq!((status.modified().unwrap(), status.accessed().unwrap()), (now, now));
}

#[synctest::test]
fn writing_between_jumps_does_not_use_up_memory() {
    let file = tempfile::tempfile().unwrap();
    let resident_pages = || {
        for _ in 0..50_000 {
            std::os::unix::fs::FileExt::write_at(&file, b"x", 0).unwrap();
            sleep(secs(1));
        }
        let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
        sizes.split(' ').nth(1).unwrap().parse::<u64>().unwrap()
    };
    // On a slow machine, a notice loads the debug info in one of the rounds. A leak grows in each.
    let pages = [(); 3].map(|()| resident_pages());
    assert!(pages.windows(2).any(|pair| pair[1] <= pair[0] + 128), "{pages:?}");
}
