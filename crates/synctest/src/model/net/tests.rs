//! Properties of the network under random traffic and faults.

use super::*;
use crate::event::{HOME, LinkChange};
use crate::model::{MILLISECOND, NEVER, SECOND};
use proptest::prelude::*;

const HOSTS: [HostNumber; 2] = [1, 2];
const PORT: u16 = 7000;

fn settings() -> ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(14);
    ProptestConfig { cases: 128, rng_seed, failure_persistence: None, ..Default::default() }
}

/// Linux's defaults, but for small buffers.
fn options() -> Options {
    let mut options = Options::default();
    (options[Opt::KeepIdle], options[Opt::KeepInterval], options[Opt::KeepCount]) = (7200, 75, 9);
    (options[Opt::SendBuffer], options[Opt::ReceiveBuffer], options[Opt::SynCount]) =
        (9000, 5000, 6);
    options
}

fn address(host: HostNumber, port: u16) -> Addr {
    Addr { ip: crate::event::host_address(host).to_ipv6_mapped(), port }
}

fn any_port(port: u16) -> Addr {
    Addr { port, ..Addr::wildcard(true) }
}

/// Two hosts, the second with a listener.
fn network(seed: u64, backlog: u32) -> Network {
    let mut network = Network::new(seed, Latency::default());
    assert_eq!([network.add_host(b"a"), network.add_host(b"b")], HOSTS);
    let listener = network.bind(Binding::new(2, Transport::Tcp, any_port(PORT))).unwrap();
    network.listen(listener, Some(backlog), options()).unwrap();
    network
}

fn dial(network: &mut Network, options: Options) -> EndId {
    network.dial(HOSTS, [Addr::NONE, address(2, PORT)], options).unwrap()
}

fn change(network: &mut Network, change: LinkChange) {
    network.change_link([1, 2], change);
    network.change_link([2, 1], change);
}

/// Lets `span` pass, and gives the notices.
fn pass(network: &mut Network, span: u64) -> Vec<Notice> {
    network.advance(network.now + span);
    let notices: Vec<_> = std::iter::from_fn(|| network.notices.pop()).collect();
    for notice in &notices {
        if let Notice::Changed(id) = *notice {
            network.take_notice(id);
        }
    }
    notices
}

/// Jumps from deadline to deadline until the end has gone, and gives the time.
fn time_of_failure(network: &mut Network, id: EndId, fault: Fault) -> u64 {
    while network.end(id).phase != Phase::Gone {
        assert_ne!(network.next_deadline(), NEVER);
        network.advance(network.next_deadline());
    }
    assert_eq!(network.take_fault(id), Some(fault));
    network.now
}

fn connected(seed: u64, options: Options) -> Network {
    let mut network = network(seed, 1);
    assert_eq!(dial(&mut network, options), 0);
    pass(&mut network, 0);
    network.accept(1);
    network
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Write(EndId, u32),
    Read(EndId, u32),
    Pass(u64),
    Change([HostNumber; 2], LinkChange),
    Partition,
    Heal,
    Close(EndId),
    Crash(HostNumber),
    Restart(HostNumber),
    Reset,
}

/// What a stream must come through whole.
fn mild_step() -> impl Strategy<Value = Step> {
    let change = prop_oneof![
        (0..80 * MILLISECOND).prop_map(LinkChange::Latency),
        (0..80 * MILLISECOND).prop_map(LinkChange::Jitter),
        (0.0..0.3).prop_map(LinkChange::Loss),
        (1000..1_000_000_u64).prop_map(LinkChange::Bandwidth),
    ];
    prop_oneof![
        4 => (0..2_u32, 1..12_000_u32).prop_map(|(id, count)| Step::Write(id, count)),
        3 => (0..2_u32, 1..12_000_u32).prop_map(|(id, count)| Step::Read(id, count)),
        4 => (0..300 * MILLISECOND).prop_map(Step::Pass),
        2 => (any::<bool>(), change).prop_map(|(way, change)| Step::Change(if way { [1, 2] } else { [2, 1] }, change)),
        1 => Just(Step::Partition),
        1 => Just(Step::Heal),
    ]
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        20 => mild_step(),
        1 => (0..2000 * SECOND).prop_map(Step::Pass),
        1 => (0..2_u32).prop_map(Step::Close),
        1 => (1..3_u16).prop_map(Step::Crash),
        1 => (1..3_u16).prop_map(Step::Restart),
        1 => Just(Step::Reset),
    ]
}

/// One connection, with a check of every byte that is read.
struct Trial {
    network: Network,
    written: [u32; 2],
    read: [u32; 2],
}

fn byte(index: u32) -> u8 {
    (index % 251) as u8
}

impl Trial {
    fn run(network: Network, steps: &[Step]) -> Self {
        let mut trial = Self { network, written: [0; 2], read: [0; 2] };
        steps.iter().for_each(|&step| trial.take(step));
        trial
    }

    fn take(&mut self, step: Step) {
        let network = &mut self.network;
        match step {
            Step::Write(id, _) | Step::Read(id, _) | Step::Close(id)
                if !network.end(id).is_held => {}
            Step::Write(id, most) => {
                let (done, count) = (self.written[id as usize], network.room(id).min(most));
                network.write(id, &(done..done + count).map(byte).collect::<Vec<_>>());
                network.send(id);
                self.written[id as usize] += count;
            }
            Step::Read(id, most) => {
                let (done, count) = (&mut self.read[id as usize], network.readable(id).min(most));
                (0..count).for_each(|at| assert_eq!(network.peek(id, at)[0], byte(*done + at)));
                network.consume(id, count);
                *done += count;
            }
            Step::Pass(span) => _ = pass(network, span),
            Step::Change(hosts, change) => network.change_link(hosts, change),
            Step::Partition => network.partition(&[1], &[2]),
            Step::Heal => network.heal(),
            Step::Close(id) => network.close(id, false),
            Step::Crash(host) => network.crash(host),
            Step::Restart(host) => network.restart(host),
            Step::Reset => network.reset_between(HOSTS, false),
        }
        pass(network, 0);
        assert!(
            network.ends.iter().all(|end| end.bytes.len() <= 14_000),
            "the window bounds the data"
        );
    }
}

proptest! {
    #![proptest_config(settings())]

    #[test]
    fn a_stream_stays_whole_and_in_order(seed: u64, steps in prop::collection::vec(mild_step(), 0..80)) {
        let mut trial = Trial::run(connected(seed, options()), &steps);
        trial.take(Step::Heal);
        (0..2).for_each(|id| trial.network.finish(id));
        trial.take(Step::Pass(900 * SECOND));
        for id in 0..2 {
            trial.take(Step::Read(id, u32::MAX));
            prop_assert!(trial.network.end(id).has_end_of_stream);
            prop_assert_eq!(trial.read[id as usize], trial.written[id as usize ^ 1]);
        }
        prop_assert_eq!(trial.network.next_deadline(), NEVER);
    }

    /// The steps start during the handshake.
    #[test]
    fn whatever_happens_a_closed_connection_is_freed(seed: u64, steps in prop::collection::vec(any_step(), 0..80)) {
        let mut network = network(seed, 1);
        change(&mut network, LinkChange::Latency(100 * MILLISECOND));
        dial(&mut network, options());
        let mut trial = Trial::run(network, &steps);
        for step in [Step::Heal, Step::Restart(1), Step::Restart(2), Step::Close(0), Step::Pass(2000 * SECOND)] {
            trial.take(step);
        }
        trial.take(Step::Close(1));
        trial.take(Step::Pass(2000 * SECOND));
        prop_assert_eq!(&*trial.network.free_ends, [0]);
        prop_assert_eq!(trial.network.next_deadline(), NEVER);
        prop_assert!(trial.network.bindings.iter().all(|(_, listener)| listener.admitted == 0));
    }

    #[test]
    fn a_seed_gives_one_run(seed: u64, steps in prop::collection::vec(any_step(), 0..60)) {
        let events = || {
            let mut network = Trial::run(connected(seed, options()), &steps).network;
            std::iter::from_fn(|| network.events.pop()).collect::<Vec<_>>()
        };
        prop_assert_eq!(events(), events());
    }

    #[test]
    fn a_datagram_takes_its_latency_and_at_most_its_jitter(seed: u64, latency in 0..SECOND, jitter in 0..SECOND) {
        let mut network = network(seed, 1);
        let [from, to] = HOSTS.map(|host| network.bind(Binding::new(host, Transport::Udp, any_port(9))).unwrap());
        change(&mut network, LinkChange::Latency(latency));
        change(&mut network, LinkChange::Jitter(jitter));
        network.send_datagram(from, 2, address(2, 9), b"x");
        let at = network.next_deadline();
        prop_assert!((latency..=latency + jitter).contains(&at));
        prop_assert_eq!(pass(&mut network, at), [Notice::Datagram(0, to)]);
        prop_assert_eq!(network.take_datagram(0).from, address(1, 9));
    }

    #[test]
    fn bandwidth_sets_the_time_of_a_transfer(rate in 1000..1_000_000_u64, size in 1..9000_u32) {
        let mut network = connected(0, options());
        change(&mut network, LinkChange::Bandwidth(rate));
        network.write(0, &vec![0; size as usize]);
        network.send(0);
        while network.readable(1) < size {
            network.advance(network.next_deadline());
        }
        prop_assert!(network.now.abs_diff(u64::from(size) * SECOND / rate) < 10);
    }

    #[test]
    fn a_backlog_admits_in_order_and_one_more_than_its_size(backlog in 0..5_u32, clients in 1..12_u32) {
        let mut network = network(0, backlog);
        let dialled: Vec<_> = (0..clients).map(|_| dial(&mut network, options()) + 1).collect();
        let incoming = |network: &mut Network| {
            let ends = pass(network, 0).into_iter();
            ends.filter_map(|notice| if let Notice::Incoming(id, _) = notice { Some(id) } else { None })
        };
        let mut queued: Vec<_> = incoming(&mut network).collect();
        prop_assert_eq!(queued.len() as u32, clients.min(backlog + 1));
        for index in 0..clients as usize {
            network.accept(queued[index]);
            queued.extend(incoming(&mut network));
        }
        prop_assert_eq!(queued, dialled);
    }

    #[test]
    fn keepalive_counts_from_the_last_probe_that_was_answered(
        idle in 1..100_u64, interval in 1..100_u64, count in 1..10_u64, healthy in 0..1000_u64,
    ) {
        let mut options = options();
        options.values[..4].copy_from_slice(&[1, idle as i32, interval as i32, count as i32]);
        let mut network = connected(0, options);
        prop_assert_eq!(network.next_deadline(), NEVER);
        pass(&mut network, healthy * SECOND);
        network.crash(2);
        let expected = healthy / idle * idle + idle + count * interval;
        prop_assert_eq!(time_of_failure(&mut network, 0, Fault::TimedOut), expected * SECOND);
    }
}

#[test]
fn the_limits_on_retransmission_are_those_of_linux() {
    let mut network = network(0, 1);
    network.partition(&[1], &[2]);
    let id = dial(&mut network, options());
    assert_eq!(time_of_failure(&mut network, id, Fault::TimedOut), 127 * SECOND);

    for (user_timeout, expected) in [(0, 924_600), (5000, 5000)] {
        let faults: [fn(&mut Network); 4] = [
            |network| network.partition(&[1], &[2]),
            |network| network.crash(2),
            |network| network.change_link([1, 2], LinkChange::Loss(1.0)),
            |network| network.change_link([2, 1], LinkChange::Loss(1.0)),
        ];
        for fault in faults {
            let mut options = options();
            options[Opt::UserTimeout] = user_timeout;
            let mut network = connected(0, options);
            fault(&mut network);
            network.write(0, b"x");
            network.send(0);
            assert_eq!(time_of_failure(&mut network, 0, Fault::TimedOut), expected * MILLISECOND);
        }
    }
}

#[test]
fn ports_conflict_only_within_a_host() {
    let mut network = network(0, 1);
    let mut bind =
        |host, address| network.bind(Binding::new(host, Transport::Tcp, address)).map(drop);
    assert_eq!(bind(2, address(2, PORT)), Err(Fault::AddressInUse));
    assert_eq!(bind(2, Addr { port: PORT, ..Addr::NONE }), Err(Fault::AddressInUse));
    assert_eq!(bind(1, address(2, 1)), Err(Fault::NoSuchAddress));
    assert_eq!([bind(1, any_port(PORT)), bind(HOME, any_port(PORT))], [Ok(()); 2]);
}

#[test]
fn a_client_that_crashes_in_its_handshake_gives_up_its_place_in_the_backlog() {
    let mut network = network(0, 0);
    change(&mut network, LinkChange::Latency(MILLISECOND));
    let server = dial(&mut network, options()) ^ 1;
    pass(&mut network, 2 * MILLISECOND);
    network.partition(&[1], &[2]);
    network.crash(1);
    network.heal();
    assert!(network.is_in_backlog(server));
    time_of_failure(&mut network, server, Fault::TimedOut);
    assert!(!network.is_in_backlog(server));
}
