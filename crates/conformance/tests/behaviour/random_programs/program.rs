//! Random programs whose timing does not depend on the schedule.
//!
//! Each link has one sender and one receiver, so the order of its messages is fixed. Delays are
//! drawn from millions of values, so two threads reach a lock together only when one event released
//! both, and a delay before each lock takes that case away.

use fastrand::Rng;
use std::time::Duration;

pub const LOCKS: usize = 2;

/// What carries a link's messages.
#[derive(Clone, Copy, Debug)]
pub enum Medium {
    Channel,
    Tcp,
    Udp,
    Unix,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Sleep(Duration),
    /// Starts that thread.
    Spawn(usize),
    /// Waits for that thread to end.
    Join(usize),
    /// Takes that lock, sleeps, and releases it.
    Hold(usize, Duration),
    /// Sends a message on that link.
    Send(usize),
    /// Waits at most this long for a message on that link.
    Receive(usize, Duration),
}

#[derive(Debug)]
pub struct Program {
    /// Each thread's steps. The first thread starts by itself.
    pub threads: Vec<Vec<Step>>,
    pub links: Vec<Medium>,
}

/// For each thread, when each of its steps ended.
pub type Trace = Vec<Vec<Duration>>;

impl Program {
    pub fn random(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let count = random.usize(2..=7);
        let media = [Medium::Channel, Medium::Tcp, Medium::Udp, Medium::Unix];
        let links: Vec<_> = (0..random.usize(1..=4)).map(|_| media[random.usize(..4)]).collect();

        let mut threads = vec![Vec::new(); count];
        for link in 0..links.len() {
            let (sender, receiver) = (random.usize(..count), random.usize(..count));
            for _ in 0..random.usize(1..=5) {
                threads[sender].push(vec![Step::Send(link)]);
                threads[receiver].push(vec![Step::Receive(link, delay(random))]);
            }
        }
        for child in 1..count {
            threads[random.usize(..child)].push(vec![Step::Spawn(child)]);
        }
        let threads = threads.into_iter().map(|groups| complete(groups, random)).collect();
        Self { threads, links }
    }
}

/// Adds sleeps and locks to a thread's groups of steps, shuffles them, and joins each child.
fn complete(mut groups: Vec<Vec<Step>>, random: &mut Rng) -> Vec<Step> {
    for _ in 0..random.usize(..6) {
        let mut group = vec![Step::Sleep(delay(random))];
        if random.bool() {
            group.push(Step::Hold(random.usize(..LOCKS), delay(random)));
        }
        groups.push(group);
    }
    random.shuffle(&mut groups);
    let mut steps = groups.concat();
    for index in (0..steps.len()).rev() {
        if let Step::Spawn(child) = steps[index] {
            let mut place = random.usize(index + 1..=steps.len());
            place += usize::from(matches!(steps.get(place), Some(Step::Hold(..))));
            steps.insert(place, Step::Join(child));
        }
    }
    steps
}

/// Whole tenths of a second, which a socket keeps exactly whatever the kernel's tick.
fn delay(random: &mut Rng) -> Duration {
    Duration::from_millis(100 * random.u64(1..1 << 24))
}
