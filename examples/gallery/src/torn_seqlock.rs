//! The reader of a sequence lock checks that the count has not changed, but not that it is even. It can
//! read wholly inside one write.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

#[derive(Default)]
struct Position {
    count: AtomicU32,
    x: AtomicU32,
    y: AtomicU32,
}

impl Position {
    fn write(&self, both: u32) {
        self.count.fetch_add(1, SeqCst);
        self.x.store(both, SeqCst);
        self.y.store(both, SeqCst);
        self.count.fetch_add(1, SeqCst);
    }

    fn read(&self, is_whole: fn(u32, u32) -> bool) -> (u32, u32) {
        loop {
            let before = self.count.load(SeqCst);
            let position = (self.x.load(SeqCst), self.y.load(SeqCst));
            if is_whole(before, self.count.load(SeqCst)) {
                return position;
            }
            thread::yield_now();
        }
    }
}

fn read_while_writing(is_whole: fn(u32, u32) -> bool) {
    let position = Position::default();
    thread::scope(|scope| {
        scope.spawn(|| position.write(7));
        let (x, y) = position.read(is_whole);
        assert_eq!(x, y, "a torn read");
    });
}

#[synctest::test]
fn buggy() {
    read_while_writing(|before, after| before == after);
}

#[synctest::test]
fn fixed() {
    read_while_writing(|before, after| before == after && before % 2 == 0);
}
