//! A pool waits for a connection with `if` where it needs `while`. Another thread takes the
//! connection between the notification and the waiter's turn.

use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

const QUERY: Duration = Duration::from_millis(10);

struct Pool {
    free: Mutex<Vec<u32>>,
    returned: Condvar,
}

impl Pool {
    fn take_buggy(&self) -> u32 {
        let mut free = self.free.lock().unwrap();
        if free.is_empty() {
            free = self.returned.wait(free).unwrap();
        }
        free.pop().expect("woken, but the pool is empty")
    }

    fn take_fixed(&self) -> u32 {
        let mut free = self.free.lock().unwrap();
        while free.is_empty() {
            free = self.returned.wait(free).unwrap();
        }
        free.pop().expect("woken, but the pool is empty")
    }

    fn query(&self, take: fn(&Pool) -> u32) {
        let connection = take(self);
        thread::sleep(QUERY);
        self.free.lock().unwrap().push(connection);
        self.returned.notify_one();
    }
}

fn three_clients_share_one_connection(take: fn(&Pool) -> u32) {
    let pool = &Pool { free: Mutex::new(vec![1]), returned: Condvar::new() };
    thread::scope(|scope| {
        // The third arrives just as the first is done.
        for arrival in [1, 5, 11].map(Duration::from_millis) {
            scope.spawn(move || {
                thread::sleep(arrival);
                pool.query(take);
            });
        }
    });
    assert_eq!(synctest::elapsed(), Duration::from_millis(1) + 3 * QUERY);
}

#[synctest::test]
fn buggy() {
    three_clients_share_one_connection(Pool::take_buggy);
}

#[synctest::test]
fn fixed() {
    three_clients_share_one_connection(Pool::take_fixed);
}
