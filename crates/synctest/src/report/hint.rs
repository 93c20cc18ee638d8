//! The one hint of a report: the likeliest thing to try.

use super::Cause;
use super::activity::Activity;
use crate::event::Wait;

/// Picks the hint for a cause, given what the threads are doing and whether the report lists tasks.
pub fn hint(cause: &Cause, activities: &[Activity], has_tasks: bool) -> &'static str {
    match cause {
        Cause::Deadlock => deadlock(activities, has_tasks),
        Cause::Leftover => {
            "Stop and join these threads before the body returns. If they belong to a global pool, \
             use `#[synctest::test]`: there the test has its own process, and they end with it."
        }
        Cause::DeniedLeak => {
            "Stop these threads and processes before the test ends and wait for them, or remove \
             `deny_leaks`."
        }
        Cause::TimeLimit(_) => {
            "What has waited since long ago is probably stuck while timers keep the \
             clock moving. If the test does need more time, raise `time_limit`."
        }
        Cause::JumpLimit(_) => {
            "What has waited since long ago is probably stuck while timers keep the \
             clock moving. If the test does need this many jumps, set `time_limit`, which \
             replaces this limit."
        }
        Cause::Shared(_) => {
            "Virtual time cannot be kept for a lock or channel that is also used outside. Create \
             it and its threads inside the bubble, or use `#[synctest::test]`, which gives the \
             test its own process."
        }
        Cause::NotAlone(..) => {
            "A bubble's threads share one kernel thread, so the change would reach them all, and \
             its process always has a second. Make the call before any thread starts, in a child \
             process, or without synctest."
        }
        Cause::InChild(_) => {
            "`children = \"outside\"` (`--children outside`) leaves child processes on real time, \
             where they can do this."
        }
        Cause::UnseenCall(..) => {
            "The bubble cannot tell what would end this call. Have the library use epoll or \
             blocking calls in tests, or run this test without synctest."
        }
        Cause::Unsupported { .. } => {
            "Run this test on a machine that has the feature, or without synctest."
        }
    }
}

fn deadlock(activities: &[Activity], has_tasks: bool) -> &'static str {
    use Activity::{Future, Parked, Receiving, Selecting, Sending, Waiting};
    let count = |is: fn(&Activity) -> bool| activities.iter().filter(|a| is(a)).count();
    let lockers = count(|a| matches!(a, Waiting(Wait::Mutex | Wait::RwLock)));
    if lockers > 1 {
        "Several threads wait for locks. Check that every thread takes them in the same order, \
         and that none holds one while it waits for something else."
    } else if lockers == 1 {
        "The lock's holder is blocked too, or is this same thread. Look for a lock that is held \
         across a wait, or taken twice."
    } else if count(|a| matches!(a, Waiting(Wait::Once))) > 0 {
        "The initialiser is blocked, or needs the value that it is initialising."
    } else if count(|a| matches!(a, Sending)) > 0 {
        "A send waits while the channel is full and its receiver exists. Check that something \
         still receives from it."
    } else if count(|a| matches!(a, Waiting(Wait::Barrier))) > 0 {
        "Fewer threads reached the barrier than it was made for."
    } else if count(|a| matches!(a, Waiting(Wait::Condition))) > 0
        || (count(|a| matches!(a, Parked)) > 0 && !has_tasks)
    {
        "The wake-up never came, or came before the wait began. Check that the condition is \
         tested under the lock before waiting, and that every change to it notifies."
    } else if count(|a| matches!(a, Receiving | Selecting)) > 0 {
        "A receive waits for as long as any sender exists. Look for a message that was never \
         sent, or a sender that should have been dropped."
    } else if count(|a| matches!(a, Waiting(Wait::Read(_) | Wait::Write(_) | Wait::Accept(_)))) > 0
    {
        "Nothing in the bubble will use the other end. Look for a missing write, flush, connect \
         or close."
    } else if has_tasks {
        "Every task is pending and no timer is set. Find the task that should have woken the \
         others: look for a lock that is held across an `.await`, or a sender that is never used \
         or dropped."
    } else if count(|a| matches!(a, Future)) > 0 {
        "Every task is pending and no timer is set. Only a debug build can list the tasks. If this \
         is a debug build, look for `pending()`, or for a future that returns `Pending` without \
         keeping its waker."
    } else if count(|a| matches!(a, Waiting(Wait::Spin))) > 0 {
        "No thread is left to change what the spin reads. Check who should have set it."
    } else {
        "Find the thread that should have woken the others, and why it blocked or ended first."
    }
}
