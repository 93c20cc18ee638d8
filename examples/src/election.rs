//! Elects a leader over UDP, as Raft does. A node that hears from no leader starts a new term and asks
//! for votes, and each node has one vote in a term.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::net::{SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

const PORT: u16 = 7000;
const HEARTBEAT: Duration = Duration::from_millis(50);

const ASK: u8 = 0;
const VOTE: u8 = 1;
const BEAT: u8 = 2;

/// A node has become the leader.
#[derive(Clone, Debug, PartialEq)]
pub struct Elected {
    /// Its name.
    pub node: String,
    /// No other node may ever lead in this term.
    pub term: u64,
    /// The time on its own calendar.
    pub at: SystemTime,
}

/// One member of a cluster.
#[derive(Debug)]
pub struct Node {
    /// Its host name.
    pub name: String,
    /// The host names of the others.
    pub peers: Vec<String>,
    /// Keeps the last term in which it has voted.
    pub file: PathBuf,
    /// Gets the news of each election that it wins.
    pub news: Sender<Elected>,
    /// Turns on a bug: a vote from an earlier term counts.
    pub counts_old_votes: bool,
}

enum Role {
    Follower,
    /// With the peers that have voted for it.
    Candidate(BTreeSet<SocketAddr>),
    Leader,
}

/// How long a node waits for a leader. It is random, so that candidates seldom tie.
fn patience() -> Duration {
    Duration::from_millis(150 + RandomState::new().hash_one(()) % 150)
}

impl Node {
    /// Runs until there is an error.
    pub fn run(self) -> io::Result<()> {
        let socket = UdpSocket::bind(("0.0.0.0", PORT))?;
        let mut voted_in =
            fs::read_to_string(&self.file).map_or(0, |text| text.parse().unwrap_or(0));
        let (mut term, mut role, mut deadline) =
            (voted_in, Role::Follower, Instant::now() + patience());
        loop {
            let Some((kind, their_term, from)) = receive(&socket, deadline)? else {
                if !matches!(role, Role::Leader) {
                    (term, role) = (term + 1, Role::Candidate(BTreeSet::new()));
                    voted_in = self.save_vote(term)?;
                }
                let (kind, pause) = if matches!(role, Role::Leader) {
                    (BEAT, HEARTBEAT)
                } else {
                    (ASK, patience())
                };
                for peer in &self.peers {
                    socket.send_to(&message(kind, term), (peer.as_str(), PORT))?;
                }
                deadline = Instant::now() + pause;
                continue;
            };
            if their_term > term {
                (term, role, deadline) = (their_term, Role::Follower, Instant::now() + patience());
            }
            match (kind, &mut role) {
                (ASK, _) if their_term == term && voted_in < term => {
                    voted_in = self.save_vote(term)?;
                    socket.send_to(&message(VOTE, term), from)?;
                }
                (VOTE, Role::Candidate(voters)) if their_term == term || self.counts_old_votes => {
                    voters.insert(from);
                    if 2 * (voters.len() + 1) > self.peers.len() + 1 {
                        (role, deadline) = (Role::Leader, Instant::now());
                        let elected =
                            Elected { node: self.name.clone(), term, at: SystemTime::now() };
                        self.news.send(elected).map_err(io::Error::other)?;
                    }
                }
                (BEAT, _) if their_term == term => {
                    (role, deadline) = (Role::Follower, Instant::now() + patience());
                }
                _ => {}
            }
        }
    }

    /// A node that restarts must not vote twice in a term.
    fn save_vote(&self, term: u64) -> io::Result<u64> {
        let draft = self.file.with_extension("draft");
        fs::write(&draft, term.to_string())?;
        fs::rename(draft, &self.file).map(|()| term)
    }
}

fn message(kind: u8, term: u64) -> Vec<u8> {
    [&[kind][..], &term.to_be_bytes()].concat()
}

/// The kind, term and sender of the next message, or `None` once the deadline has come.
fn receive(socket: &UdpSocket, deadline: Instant) -> io::Result<Option<(u8, u64, SocketAddr)>> {
    let (left, mut bytes) = (deadline.saturating_duration_since(Instant::now()), [0; 9]);
    if left.is_zero() {
        return Ok(None);
    }
    socket.set_read_timeout(Some(left))?;
    match socket.recv_from(&mut bytes) {
        Ok((_, from)) => {
            let [kind, term @ ..] = bytes;
            Ok(Some((kind, u64::from_be_bytes(term), from)))
        }
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error),
    }
}
