//! Whoever finishes last is to send the batch. Each of two owners sees that the other still has it,
//! and then both let go.

use std::sync::Arc;
use std::thread;

type Batch = Vec<&'static str>;

fn finish_buggy(batch: Arc<Batch>) -> Option<Batch> {
    Arc::try_unwrap(batch).ok()
}

fn finish_fixed(batch: Arc<Batch>) -> Option<Batch> {
    Arc::into_inner(batch)
}

fn finish_twice(finish: fn(Arc<Batch>) -> Option<Batch>) {
    let batch = Arc::new(vec!["a", "b"]);
    let owners = [batch.clone(), batch].map(|batch| thread::spawn(move || finish(batch)));
    let sent = owners.map(|owner| owner.join().unwrap()).into_iter().flatten().count();
    assert_eq!(sent, 1, "nobody sent the batch");
}

#[synctest::test]
fn buggy() {
    finish_twice(finish_buggy);
}

#[synctest::test]
fn fixed() {
    finish_twice(finish_fixed);
}
