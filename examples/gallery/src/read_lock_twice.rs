//! A method takes a read lock that its caller already holds. A writer that arrives in between waits
//! for the first, and the second waits for the writer.

use std::sync::RwLock;
use std::thread;

struct Routes(RwLock<Vec<&'static str>>);

impl Routes {
    fn count(&self) -> usize {
        self.0.read().unwrap().len()
    }

    fn last_buggy(&self) -> &'static str {
        let routes = self.0.read().unwrap();
        routes[self.count() - 1]
    }

    fn last_fixed(&self) -> &'static str {
        let routes = self.0.read().unwrap();
        routes[routes.len() - 1]
    }
}

fn read_while_adding(last: fn(&Routes) -> &'static str) {
    let routes = Routes(RwLock::new(vec!["/"]));
    thread::scope(|scope| {
        scope.spawn(|| assert!(last(&routes).starts_with('/')));
        scope.spawn(|| routes.0.write().unwrap().push("/about"));
    });
    assert_eq!(routes.count(), 2);
}

#[synctest::test]
fn buggy() {
    read_while_adding(Routes::last_buggy);
}

#[synctest::test]
fn fixed() {
    read_while_adding(Routes::last_fixed);
}
