//! The batcher as the tutorial finds it. It can lose a line.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// Collects lines, and sends them on as one batch every five seconds.
pub struct Batcher(Arc<Mutex<Vec<String>>>);

impl Batcher {
    pub fn start(sink: Sender<Vec<String>>) -> Self {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let batcher = Self(lines.clone());
        thread::spawn(move || {
            loop {
                thread::sleep(Duration::from_secs(5));
                let batch = lines.lock().unwrap().clone();
                let Ok(()) = sink.send(batch) else { break };
                lines.lock().unwrap().clear();
            }
        });
        batcher
    }

    pub fn add(&self, line: &str) {
        self.0.lock().unwrap().push(line.into());
    }
}
