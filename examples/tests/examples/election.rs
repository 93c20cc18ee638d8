//! Three nodes on three hosts, through a partition, a crash and a calendar that is wrong.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::sleep;
use std::time::{Duration, SystemTime};
use synctest::net::{self, Host};
use synctest_examples::election::{Elected, Node};
use tempfile::TempDir;

const SETTLING: Duration = Duration::from_secs(10);
const DAY: Duration = Duration::from_secs(86_400);

struct Cluster {
    hosts: [Host; 3],
    disks: TempDir,
    news: (Sender<Elected>, Receiver<Elected>),
    by_term: BTreeMap<u64, Elected>,
    counts_old_votes: bool,
}

impl Cluster {
    fn start(counts_old_votes: bool) -> Self {
        let (hosts, disks) = (["a", "b", "c"].map(Host::new), TempDir::new().unwrap());
        let cluster =
            Self { hosts, disks, news: channel(), by_term: BTreeMap::new(), counts_old_votes };
        hosts.into_iter().for_each(|host| cluster.boot(host));
        cluster
    }

    fn boot(&self, host: Host) {
        let node = Node {
            name: host.name().into(),
            peers: self.all_but(host).iter().map(|peer| peer.name().into()).collect(),
            file: self.disks.path().join(host.name()),
            news: self.news.0.clone(),
            counts_old_votes: self.counts_old_votes,
        };
        host.spawn(move || node.run().unwrap());
    }

    fn all_but(&self, host: Host) -> Vec<Host> {
        self.hosts.into_iter().filter(|&other| other != host).collect()
    }

    /// Lets `time` pass, checks each election, and gives the host and the news of the latest.
    fn leader_after(&mut self, time: Duration) -> (Host, Elected) {
        sleep(time);
        synctest::wait();
        for new in self.news.1.try_iter() {
            if let Some(old) = self.by_term.insert(new.term, new.clone()) {
                panic!("two leaders in term {}: {} and {}", new.term, old.node, new.node);
            }
        }
        let latest = self.by_term.values().last().expect("no leader has been elected").clone();
        (self.hosts.into_iter().find(|host| host.name() == latest.node).unwrap(), latest)
    }
}

impl Drop for Cluster {
    /// The nodes never return, so this is how they stop.
    fn drop(&mut self) {
        self.hosts.iter().for_each(Host::crash);
    }
}

/// Gives every election that there has been.
fn partition_then_crash() -> Vec<Elected> {
    let mut cluster = Cluster::start(false);
    let (first, _) = cluster.leader_after(SETTLING);

    net::partition([first], cluster.all_but(first));
    let (second, _) = cluster.leader_after(SETTLING);
    assert_ne!(second, first);
    net::heal();
    assert_eq!(cluster.leader_after(SETTLING).0, second, "the old leader is to follow");

    second.crash();
    let (third, _) = cluster.leader_after(SETTLING);
    assert_ne!(third, second);
    cluster.boot(second);
    assert_eq!(cluster.leader_after(SETTLING).0, third, "the restarted node is to follow");
    cluster.by_term.values().cloned().collect()
}

#[synctest::test(latency = "1ms..20ms")]
fn the_others_take_over_from_a_leader_that_is_cut_off_or_has_crashed() {
    assert!(partition_then_crash().len() >= 3);
}

#[synctest::test(latency = "5ms")]
fn a_wrong_calendar_starts_no_election() {
    let mut cluster = Cluster::start(false);
    let (leader, elected) = cluster.leader_after(SETTLING);
    for follower in cluster.all_but(leader) {
        follower.enter(|| synctest::set_system_time(SystemTime::now() + DAY));
    }
    assert_eq!(cluster.leader_after(SETTLING).1, elected);

    leader.crash();
    let (_, next) = cluster.leader_after(SETTLING);
    assert!(next.at > SystemTime::now() + DAY - SETTLING, "the new leader has its own calendar");
}

#[test]
fn a_seed_gives_the_same_elections_each_time() {
    let latency = Duration::from_millis(1)..Duration::from_millis(20);
    let run = |seed| {
        synctest::Bubble::new().seed(seed).latency(latency.clone()).run(partition_then_crash)
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[synctest::test(latency = "0ms..200ms", schedules = 10)]
fn slow_votes_never_make_two_leaders() {
    Cluster::start(false).leader_after(SETTLING);
}

/// A vote has to take longer than an election for this to go wrong.
#[synctest::test]
fn the_bug_hides_on_a_fast_network() {
    Cluster::start(true).leader_after(SETTLING);
}

#[test]
fn a_search_over_latencies_finds_the_bug() {
    let mut search = Command::new(std::env::current_exe().unwrap());
    search.args(["--exact", "election::the_bug_hides_on_a_fast_network"]);
    search.env("SYNCTEST_LATENCY", "0ms..200ms").env("SYNCTEST_SCHEDULES", "1000");
    let output = search.env_remove("SYNCTEST_SEED").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(!output.status.success() && text.contains("two leaders in term"), "{text}");
}
