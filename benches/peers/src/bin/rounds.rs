//! rounds SECONDS: parses, indexes and prints JSON again and again. Prints the median milliseconds of a
//! round over the second half of the run.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

fn round(text: &str) -> usize {
    let orders: Vec<Value> = serde_json::from_str(text).expect("it is JSON");
    let mut by_customer = BTreeMap::<String, Vec<Value>>::new();
    for order in orders {
        let customer = order["customer"].to_string();
        by_customer.entry(customer).or_default().push(order);
    }
    let printed = serde_json::to_string_pretty(&by_customer);
    printed.expect("its keys are text").len()
}

fn main() {
    let seconds = std::env::args().nth(1).and_then(|text| text.parse().ok());
    let length = Duration::from_secs_f64(seconds.expect("usage: rounds SECONDS"));
    let order =
        |id: u32| json!({"id": id, "customer": format!("c{}", id % 97), "prices": [1.5, id, 7]});
    let text = Value::from_iter((0..2000).map(order)).to_string();
    let began = Instant::now();
    let mut times = Vec::new();
    while began.elapsed() < length {
        let round_began = Instant::now();
        black_box(round(&text));
        times.push(round_began.elapsed());
    }
    let mut later = times.split_off(times.len() / 2);
    later.sort();
    println!("{}", later[later.len() / 2].as_secs_f64() * 1e3);
}
