//! Two transfers in opposite directions each lock their own account first.

use std::sync::Mutex;
use std::thread;

struct Account {
    id: u32,
    entries: Mutex<Vec<i64>>,
}

fn transfer_buggy(from: &Account, to: &Account, amount: i64) {
    let mut debits = from.entries.lock().unwrap();
    debits.push(-amount);
    let mut credits = to.entries.lock().unwrap();
    credits.push(amount);
}

fn transfer_fixed(from: &Account, to: &Account, amount: i64) {
    if from.id < to.id {
        transfer_buggy(from, to, amount);
    } else {
        transfer_buggy(to, from, -amount);
    }
}

fn pay_each_other(transfer: fn(&Account, &Account, i64)) {
    let [ada, bob] = [1, 2].map(|id| Account { id, entries: Mutex::default() });
    thread::scope(|scope| {
        scope.spawn(|| transfer(&ada, &bob, 30));
        scope.spawn(|| transfer(&bob, &ada, 10));
    });
    let balance: i64 = bob.entries.lock().unwrap().iter().sum();
    assert_eq!(balance, 20);
}

#[synctest::test]
fn buggy() {
    pay_each_other(transfer_buggy);
}

#[synctest::test]
fn fixed() {
    pay_each_other(transfer_fixed);
}
