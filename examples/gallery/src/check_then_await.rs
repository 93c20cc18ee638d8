//! A withdrawal checks the balance, awaits an audit record, and then debits. A second withdrawal
//! that checks during the await overdraws the account.

use std::thread;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

const AUDIT: Duration = Duration::from_millis(20);

async fn blocking_io(duration: Duration) {
    spawn_blocking(move || thread::sleep(duration)).await.unwrap();
}

async fn withdraw_buggy(balance: &Mutex<i64>, amount: i64) {
    if *balance.lock().await >= amount {
        blocking_io(AUDIT).await;
        *balance.lock().await -= amount;
    }
}

async fn withdraw_fixed(balance: &Mutex<i64>, amount: i64) {
    let mut balance = balance.lock().await;
    if *balance >= amount {
        blocking_io(AUDIT).await;
        *balance -= amount;
    }
}

async fn withdraw_twice(withdraw: impl AsyncFn(&Mutex<i64>, i64)) {
    let balance = Mutex::new(100);
    // The second request arrives just as the first one's audit record is written.
    let second = async {
        blocking_io(AUDIT).await;
        withdraw(&balance, 80).await;
    };
    tokio::join!(biased; withdraw(&balance, 80), second);
    assert_eq!(balance.into_inner(), 20, "overdrawn");
}

#[synctest::test]
#[tokio::test]
async fn buggy() {
    withdraw_twice(withdraw_buggy).await;
}

#[synctest::test]
#[tokio::test]
async fn fixed() {
    withdraw_twice(withdraw_fixed).await;
}
