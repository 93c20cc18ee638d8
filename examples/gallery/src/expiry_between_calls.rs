//! A handler asks whether a session exists, notes the time, and then fetches it. The sweeper
//! removes it in between.

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

const LIFETIME: Duration = Duration::from_secs(30 * 60);

/// When each session was last used.
type Sessions = Mutex<HashMap<&'static str, Instant>>;

fn sweep(sessions: &Sessions) {
    let now = Instant::now();
    sessions.lock().unwrap().retain(|_, used| now - *used < LIFETIME);
}

fn touch_buggy(sessions: &Sessions, user: &str) -> bool {
    if !sessions.lock().unwrap().contains_key(user) {
        return false;
    }
    let now = Instant::now();
    *sessions.lock().unwrap().get_mut(user).expect("checked above") = now;
    true
}

fn touch_fixed(sessions: &Sessions, user: &str) -> bool {
    let now = Instant::now();
    sessions.lock().unwrap().get_mut(user).map(|used| *used = now).is_some()
}

fn return_at_the_last_moment(touch: fn(&Sessions, &str) -> bool) {
    let sessions = Mutex::new(HashMap::from([("ada", Instant::now())]));
    let renewed = thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(LIFETIME);
            sweep(&sessions);
        });
        thread::sleep(LIFETIME);
        touch(&sessions, "ada")
    });
    assert_eq!(sessions.lock().unwrap().contains_key("ada"), renewed);
}

#[synctest::test]
fn buggy() {
    return_at_the_last_moment(touch_buggy);
}

#[synctest::test]
fn fixed() {
    return_at_the_last_moment(touch_fixed);
}
