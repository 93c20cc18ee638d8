//! Two requests find the token expired at once, and both refresh it. The second refresh revokes
//! the token that the first is about to use.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

const LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
struct Token {
    serial: u32,
    expires: Instant,
}

#[derive(Default)]
struct Credentials {
    cached: Mutex<Option<Token>>,
    issued: AtomicU32,
}

impl Credentials {
    fn reuse_or_refresh(&self, cached: Option<Token>) -> Token {
        let now = Instant::now();
        cached.filter(|token| now < token.expires).unwrap_or_else(|| Token {
            serial: self.issued.fetch_add(1, SeqCst) + 1,
            expires: now + LIFETIME,
        })
    }

    fn token_buggy(&self) -> Token {
        let cached = *self.cached.lock().unwrap();
        let token = self.reuse_or_refresh(cached);
        *self.cached.lock().unwrap() = Some(token);
        token
    }

    fn token_fixed(&self) -> Token {
        let mut cached = self.cached.lock().unwrap();
        let token = self.reuse_or_refresh(*cached);
        *cached.insert(token)
    }
}

fn two_requests_after_expiry(token: fn(&Credentials) -> Token) {
    let credentials = Credentials::default();
    token(&credentials);
    thread::sleep(LIFETIME);
    let serials = thread::scope(|scope| {
        let requests = [(); 2].map(|()| scope.spawn(|| token(&credentials).serial));
        requests.map(|request| request.join().unwrap())
    });
    assert_eq!(serials[0], serials[1], "refreshed twice");
}

#[synctest::test]
fn buggy() {
    two_requests_after_expiry(Credentials::token_buggy);
}

#[synctest::test]
fn fixed() {
    two_requests_after_expiry(Credentials::token_fixed);
}
