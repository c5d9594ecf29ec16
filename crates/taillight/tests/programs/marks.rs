//! Uses every probe from Rust.

use taillight_probe::{counter, request, request_begin, request_end, request_stage, request_wait, span, trigger};

fn main() {
    for id in [1, u64::MAX] {
        let request = request!("compress", id);
        let _span = span!("submit");
        request_wait!("compress", id, "device");
        counter!("depth", -3);
        std::thread::spawn(move || {
request_stage!("compress", request.id(), "callback");
drop(request);
}).join().unwrap();
        request_begin!("plain", id);
        request_end!("plain", id);
    }
    trigger!("missed deadline");
}
