//! `start` sleeps for as long as loading takes, and takes that for a promise that it is done.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

const LOADING: Duration = Duration::from_millis(100);

type Routes = Arc<OnceLock<Vec<&'static str>>>;

fn load_in_the_background() -> Routes {
    let routes = Routes::default();
    let loaded = routes.clone();
    thread::spawn(move || {
        thread::sleep(LOADING);
        loaded.get_or_init(|| vec!["/health"]);
    });
    routes
}

fn start_buggy() -> Routes {
    let routes = load_in_the_background();
    thread::yield_now();
    thread::sleep(LOADING);
    routes
}

fn start_fixed() -> Routes {
    let routes = load_in_the_background();
    routes.wait();
    routes
}

fn serve_at_once(start: fn() -> Routes) {
    assert_eq!(start().get().expect("the routes are not loaded yet"), &["/health"]);
}

#[synctest::test]
fn buggy() {
    serve_at_once(start_buggy);
}

#[synctest::test]
fn fixed() {
    serve_at_once(start_fixed);
}
