//! Waits for an outside descriptor that take real time while the clock stays still.

use crate::engine::core::Handle;
use crate::engine::io::{Behind, EndpointId};
use crate::event::{Hold, Wait, Waker};
use crate::heap::List;
use crate::model::{Block, Deadline, Key, SECOND};
use crate::sys::kernel;

/// A reader of the output that is slower than this may be waiting for another thread of the bubble. The
/// writer then blocks as on any outside pipe, and the clock follows real time.
const READER_GRACE: u64 = 10 * SECOND;

/// Printing takes no time, however slowly the test runner reads it. Returns whether standard output
/// or error, which was full, has room now.
pub fn await_slow_reader(handle: &mut Handle, id: EndpointId) -> bool {
    let Some(fd) = handle.descriptors().outside_descriptor(id) else { return false };
    let (carrier, began, mut has_room) = (handle.carrier, kernel::real_now(), false);
    carrier.while_waiting(|| {
        while !has_room && !carrier.needs_attention() && kernel::real_now() - began < READER_GRACE {
            has_room = kernel::poll_one(fd, libc::POLLOUT, READER_GRACE) != 0;
        }
    });
    handle.account.charge(Hold::Pipe(fd), kernel::real_now() - began);
    has_room
}

/// The thread looks at these endpoints, each for its events. If the clock has jumped since the bubble
/// began to expect something of an outside one, that first gets the skipped time. `None` means that
/// there was no need.
#[inline(never)]
pub fn give_skipped_time(
    handle: &mut Handle,
    members: &[(EndpointId, u32)],
    wait: Wait,
) -> Option<Waker> {
    let mut behind = List::new();
    for &(id, events) in members {
        handle.descriptors().find_behind(id, events, &mut behind);
    }
    let has_arrived =
        |handle: &mut Handle| behind.iter().any(|one| handle.descriptors().has_arrived(one));
    if behind.is_empty() { None } else { Some(give_time(handle, &behind, wait, has_arrived)) }
}

/// Blocks with the clock still until `is_over`, or until all that is behind has had its time.
pub fn give_time(
    handle: &mut Handle,
    behind: &[Behind],
    wait: Wait,
    mut is_over: impl FnMut(&mut Handle) -> bool,
) -> Waker {
    let most = behind.iter().map(|one| one.span).max().unwrap_or(0);
    let (began, mut given) = (kernel::real_now(), 0);
    let mut has_ended = |handle: &mut Handle| {
        let world = &mut handle.world;
        let needs_none = world.is_out_of_patience() || handle.model.stopped;
        given = if needs_none { most } else { kernel::real_now() - began };
        is_over(handle) || given >= most
    };
    let block = Block::new(wait, Key::NONE, Deadline::NONE).rechecked(true);
    handle.descriptors().start_giving_time(behind);
    let mut waker = Some(Waker::Io);
    while waker.is_some_and(|waker| waker != Waker::Signal) && !has_ended(handle) {
        waker = handle.block_until(&block, &mut has_ended);
    }
    handle.descriptors().stop_giving_time(behind, given);
    waker.unwrap_or(Waker::Outside)
}
