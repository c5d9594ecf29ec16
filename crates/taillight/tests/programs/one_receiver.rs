//! Workers that share one receiver under a mutex, and get their jobs in pairs. One job takes 200 ms.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

#[inline(never)]
fn slow_job() {
    thread::sleep(Duration::from_millis(200));
    // A tail call would leave this function off the stack.
    std::hint::black_box(());
}

fn main() {
    let (sender, receiver) = mpsc::channel();
    let receiver = Arc::new(Mutex::new(receiver));
    for _ in 0..3 {
        let receiver = receiver.clone();
        thread::spawn(move || {
            loop {
                let job = receiver.lock().unwrap().recv();
                match job {
                    Ok(true) => slow_job(),
                    Ok(false) => {}
                    Err(_) => return,
                }
            }
        });
    }
    for round in 0..400 {
        thread::sleep(Duration::from_millis(2));
        sender.send(round == 100).unwrap();
        sender.send(false).unwrap();
    }
}
