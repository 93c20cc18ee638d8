//! A property test in which a deadlock is a failed case like any other, and so shrinks.

use proptest::prelude::*;
use proptest::test_runner::{Config, TestError, TestRunner};
use std::sync::Arc;
use std::time::Duration;
use synctest::{Bubble, Failure};
use tokio::sync::Mutex;

const ACCOUNTS: usize = 4;

/// The account that pays one coin, and the account that gets it.
type Transfer = (usize, usize);
/// Says in which order a transfer locks its two accounts.
type LockOrder = fn(Transfer) -> [usize; 2];

async fn transfer(bank: Arc<[Mutex<i64>; ACCOUNTS]>, (from, to): Transfer, order: LockOrder) {
    let [first, second] = order((from, to));
    let mut one = bank[first].lock().await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let mut other = bank[second].lock().await;
    let change = if first == from { -1 } else { 1 };
    (*one, *other) = (*one + change, *other - change);
}

/// Makes all the transfers at once in a bubble of their own, and returns the bank's total.
#[allow(clippy::result_large_err, reason = "it is what `try_run` returns")]
fn total_after(transfers: Vec<Transfer>, order: LockOrder) -> Result<i64, Failure> {
    let case = async move {
        let bank = Arc::new([0; ACCOUNTS].map(Mutex::new));
        let tasks = transfers.into_iter().map(|each| transfer(bank.clone(), each, order));
        tokio::task::JoinSet::from_iter(tasks).join_all().await;
        bank.iter().map(|account| *account.try_lock().unwrap()).sum()
    };
    Bubble::new().seed(0).time_limit(Duration::from_secs(3600)).try_run(|| {
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(case)
    })
}

fn transfers() -> impl Strategy<Value = Vec<Transfer>> {
    let transfer = (0..ACCOUNTS, 1..ACCOUNTS).prop_map(|(from, by)| (from, (from + by) % ACCOUNTS));
    prop::collection::vec(transfer, 0..12)
}

proptest! {
    #[test]
    fn locks_in_one_order_never_deadlock(transfers in transfers()) {
        let lowest_first = |(from, to): Transfer| [from.min(to), from.max(to)];
        prop_assert_eq!(total_after(transfers, lowest_first)?, 0);
    }
}

/// This property is false, so the test runs it by hand and looks at what proptest finds.
#[test]
fn a_deadlock_shrinks_to_the_transfers_that_cause_it() {
    let payer_first = |(from, to): Transfer| [from, to];
    let config = Config { failure_persistence: None, ..Config::default() };
    let rng = TestRunner::deterministic().new_rng();
    let result = TestRunner::new_with_rng(config, rng).run(&transfers(), |transfers| {
        prop_assert_eq!(total_after(transfers, payer_first)?, 0);
        Ok(())
    });
    let Err(TestError::Fail(report, smallest)) = result else { panic!("{result:?}") };
    assert!(report.message().contains("synctest: deadlock"), "{report}");
    assert!(matches!(smallest[..], [(a, b), (c, d)] if (a, b) == (d, c)), "{smallest:?}");
}
