//! A discrete-event model of a program: always take the step that can end, or begin, first.

use super::program::{LOCKS, Program, Step, Trace};
use std::collections::VecDeque;
use std::time::Duration;

struct Model<'a> {
    program: &'a Program,
    trace: Trace,
    /// When each thread that has started began its current step.
    since: Vec<Option<Duration>>,
    /// When each lock is next free.
    free: [Duration; LOCKS],
    /// When each unread message of each link was sent.
    sent: Vec<VecDeque<Duration>>,
}

pub fn trace(program: &Program) -> Trace {
    let count = program.threads.len();
    let mut model = Model {
        program,
        trace: vec![Vec::new(); count],
        since: vec![None; count],
        free: Default::default(),
        sent: vec![VecDeque::new(); program.links.len()],
    };
    model.since[0] = Some(Duration::ZERO);
    while let Some((time, thread)) = (0..count).filter_map(|n| Some((model.due(n)?, n))).min() {
        model.take_step(thread, time);
    }
    model.trace
}

impl Model<'_> {
    fn step(&self, thread: usize) -> Option<Step> {
        self.program.threads[thread].get(self.trace[thread].len()).copied()
    }

    /// When the thread's step takes effect, as far as is known.
    fn due(&self, thread: usize) -> Option<Duration> {
        let since = self.since[thread]?;
        Some(match self.step(thread)? {
            Step::Sleep(length) => since + length,
            Step::Spawn(_) | Step::Send(_) | Step::Hold(..) => since,
            Step::Join(child) if self.step(child).is_some() => return None,
            Step::Join(child) => since.max(self.since[child]?),
            Step::Receive(link, limit) => match self.sent[link].front() {
                Some(&sent) => since.max(sent),
                None => since + limit,
            },
        })
    }

    fn take_step(&mut self, thread: usize, mut time: Duration) {
        match self.step(thread).unwrap() {
            Step::Sleep(_) | Step::Join(_) => {}
            Step::Spawn(child) => self.since[child] = Some(time),
            Step::Send(link) => self.sent[link].push_back(time),
            Step::Receive(link, _) => _ = self.sent[link].pop_front(),
            Step::Hold(lock, length) => {
                time = time.max(self.free[lock]) + length;
                self.free[lock] = time;
            }
        }
        self.since[thread] = Some(time);
        self.trace[thread].push(time);
    }
}
