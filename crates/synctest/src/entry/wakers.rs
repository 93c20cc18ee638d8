//! Takes the place of `Waker`'s methods, through which the engine learns where tasks wait.

use crate::engine::{self, Carrier};
use crate::harness::environment;
use crate::harness::protocol::{Body, Orders, Work};
use crate::sys::traps::UNDER_VALGRIND;
use crate::sys::wakers::{self, RawWaker, Replacements, Sites};

/// Code can be changed safely only while no other thread may be running it, so this is done before
/// `main`, even in a program that goes on to start no bubble.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        if crate::harness::descendants::is_expected() || !engine::is_first_copy() {
            return;
        }
        let orders = environment::orders();
        let is_server =
            matches!(orders, Some(Orders { work: Work::Body(Body { server: Some(_), .. }), .. }));
        // Each fork of a search would unwind every path anew, and the run that is shown is made alone.
        if is_server {
            engine::tasks::ignore_in_process();
        }
        let given = orders.and_then(|orders| Sites::from_numbers(&orders.wakers));
        let sites = Sites::of("/proc/self/exe".as_ref(), given.as_ref());
        if !sites.is_empty() && !*UNDER_VALGRIND {
            let with = Replacements { clone, wake, wake_by_ref, drop, will_wake };
            // SAFETY: none of the program's own code has run, and these do what the methods do.
            unsafe { wakers::replace(&sites, &with) };
        }
    }
    construct
};

/// Tells the calling thread's bubble, if it has one. A waker with no data, such as `Waker::noop`, is no
/// task's. A probe must find nothing changed but what the program changes.
macro_rules! tell {
    ($waker:ident, $method:ident($($argument:expr),*)) => {
        if let Some(carrier) = Carrier::current()
            && $waker.data != 0
            && !carrier.is_probing()
            && let Some(mut handle) = engine::enter()
        {
            handle.tasks().$method($($argument),*);
            engine::leave(handle);
        }
    };
}

unsafe extern "C-unwind" fn clone(waker: &RawWaker) -> RawWaker {
    tell!(waker, wait(waker, true));
    // SAFETY: the program has a valid waker.
    unsafe { (waker.table.clone)(waker.data) }
}

unsafe extern "C-unwind" fn wake(waker: RawWaker) {
    tell!(waker, release(waker.data, true, true));
    // SAFETY: the program has given up a valid waker.
    unsafe { (waker.table.wake)(waker.data) }
}

unsafe extern "C-unwind" fn wake_by_ref(waker: &RawWaker) {
    tell!(waker, release(waker.data, true, false));
    // SAFETY: the program has a valid waker.
    unsafe { (waker.table.wake_by_ref)(waker.data) }
}

unsafe extern "C-unwind" fn drop(waker: &RawWaker) {
    tell!(waker, release(waker.data, false, true));
    // SAFETY: the program has given up a valid waker.
    unsafe { (waker.table.drop)(waker.data) }
}

extern "C" fn will_wake(one: &RawWaker, other: &RawWaker) -> bool {
    if one.data != other.data || &raw const *one.table != &raw const *other.table {
        return false;
    }
    // One is the stored clone. The runtime's own is the nearer of those above the stack pointer.
    let start = crate::sys::stack::pointer() as isize;
    let (a, b) = (&raw const *one as isize - start, &raw const *other as isize - start);
    let lent = if (a as usize) < (b as usize) { one } else { other };
    tell!(lent, wait(lent, false));
    true
}
