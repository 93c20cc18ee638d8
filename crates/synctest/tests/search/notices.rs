//! A search that passes says when that is weak evidence.

use crate::both;
use crate::support::*;
use std::sync::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const NO_CHOICE: &str = "had no choice to make";

fn search(name: &str) -> Seen {
    see(fixture(&format!("notices::{name}")).env("SYNCTEST_SCHEDULES", "10")).passed()
}

async fn send_a_byte() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let server = tokio::spawn(async move { listener.accept().await?.0.read_u8().await });
    client.write_u8(7).await.unwrap();
    assert_eq!(server.await.unwrap().unwrap(), 7);
}

#[synctest::test]
#[tokio::test]
#[ignore = "fixture"]
async fn one_thread() {
    send_a_byte().await;
}

#[test]
#[ignore = "fixture"]
fn one_thread_in_process() {
    synctest::run(|| std::thread::sleep(HOUR));
}

#[synctest::test]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "fixture"]
async fn two_workers() {
    send_a_byte().await;
}

#[synctest::test(latency = "0ms..80ms")]
#[tokio::test]
#[ignore = "fixture"]
async fn varied_latency() {
    send_a_byte().await;
}

#[test]
fn a_search_with_no_choice_says_so_and_its_advice_works() {
    for name in ["one_thread", "one_thread_in_process"] {
        search(name).has(NO_CHOICE).has("flavor = \"multi_thread\"").has("latency");
    }
    for name in ["two_workers", "varied_latency"] {
        search(name).lacks("the search");
    }
}

#[synctest::test]
#[ignore = "fixture"]
fn two_threads() {
    let lock = Mutex::new(());
    both(|| drop(lock.lock()), || drop(lock.lock()));
}

#[test]
fn a_search_of_code_that_cannot_be_patched_says_that_it_is_shallower() {
    if installed("strip") {
        let stripped = scratch("stripped").join("program");
        let mut strip = command("strip");
        assert!(
            see(strip.arg(std::env::current_exe().unwrap()).arg("-o").arg(&stripped))
                .status
                .success()
        );
        let mut search = command(stripped);
        search.args(["--ignored", "--exact", "notices::two_threads"]);
        see(search.env("SYNCTEST_SCHEDULES", "10")).passed().has("shallower").has("stripped");
    }
    search("two_threads").lacks("shallower");
}
