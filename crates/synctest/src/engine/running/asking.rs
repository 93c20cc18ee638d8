//! A request to the relay, which may be in another process.

use crate::engine::core::Handle;
use crate::engine::io::READABLE;
use crate::engine::net::{self, Answer, Request};
use crate::event::Wait;
use crate::model::{Block, Deadline, Key};
use crate::sys::net::Owned;

/// `fd` is the socket that the request is about, if it needs that. In any process but the first, other
/// threads may run before the answer comes, but no time passes.
pub fn ask(handle: &mut Handle, request: &Request, fd: i32) -> (Answer, Option<Owned>) {
    let Some(secret) = handle.descriptors().remote_relay() else {
        return handle.descriptors().answer(request, fd);
    };
    let passed = request.needs_socket().then_some(fd);
    let Some(socket) = net::knock(secret, request, passed) else { return (Answer::Outside, None) };
    let id = handle.descriptors().add_caller(socket);
    let block =
        Block { mask: READABLE, ..Block::new(Wait::Poll, Key::endpoint(id), Deadline::NONE) };
    let answer = loop {
        // SAFETY: the endpoint is the socket that `knock` has given.
        if let Some(answer) = unsafe { net::take_answer(handle.descriptors().real(id)) } {
            break answer;
        }
        // A signal or a cancellation waits for the end of the call, as it would in the kernel.
        let is_watched = handle.descriptors().start_waiting(id, true);
        if is_watched {
            handle.model.block(&block);
            handle.schedule();
            handle.model.resume(&block);
        }
        handle.descriptors().stop_waiting(id, true);
        if !is_watched {
            break (Answer::Failed(libc::ENOBUFS), None);
        }
    };
    handle.descriptors().release(id);
    answer
}
