//! Workers that share one receiver under a mutex. Once, another thread holds their table for 300 ms.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

static TABLE: Mutex<u64> = Mutex::new(0);

#[inline(never)]
fn reload_table() {
    let mut table = TABLE.lock().unwrap();
    thread::sleep(Duration::from_millis(300));
    *table = 0;
}

fn main() {
    let (sender, receiver) = mpsc::channel();
    let receiver = Arc::new(Mutex::new(receiver));
    for _ in 0..3 {
        let receiver = receiver.clone();
        thread::spawn(move || {
            loop {
                let job = receiver.lock().unwrap().recv();
                let Ok(job) = job else { return };
                *TABLE.lock().unwrap() += job;
            }
        });
    }
    thread::spawn(|| {
        thread::sleep(Duration::from_millis(500));
        reload_table();
    });
    for _ in 0..600 {
        thread::sleep(Duration::from_millis(2));
        sender.send(1).unwrap();
    }
}
