//! `service FAULT WORKERS`: a tokio service with a known cause of late requests, and four clients that
//! load it for three seconds.
//!
//! | Fault | Every 400 ms |
//! | --- | --- |
//! | `cpu`, `sleep` | A housekeeping task holds its thread for 20 ms |
//! | `backend` | One request's backend takes 20 ms longer |

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

const DELAY: Duration = Duration::from_millis(20);
const ROUTES: [&str; 2] = ["/users", "/orders"];

static IS_BACKEND_SLOW: AtomicBool = AtomicBool::new(false);

#[inline(never)]
fn compute(duration: Duration) {
    let began = Instant::now();
    while began.elapsed() < duration {
        let mut number = 0_u32;
        while black_box(number) < 1000 {
            number += 1;
        }
    }
}

#[inline(never)]
fn rebuild_index() {
    compute(DELAY);
    black_box(());
}

#[inline(never)]
fn reload_config_blocking() {
    std::thread::sleep(DELAY);
    black_box(());
}

async fn housekeeping(fault: String) {
    loop {
        tokio::time::sleep(Duration::from_millis(400)).await;
        let _span = info_span!("housekeeping").entered();
        match fault.as_str() {
            "cpu" => rebuild_index(),
            "sleep" => reload_config_blocking(),
            _ => IS_BACKEND_SLOW.store(true, Relaxed),
        }
    }
}

async fn get(route: &str) {
    compute(Duration::from_micros(20));
    let mut latency = Duration::from_millis(1);
    if route == "/orders" && IS_BACKEND_SLOW.swap(false, Relaxed) {
        latency += DELAY;
    }
    let backend = tokio::time::sleep(latency);
    backend.instrument(info_span!("backend")).await;
    compute(Duration::from_micros(20));
}

async fn serve(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let number = stream.read_u8().await?;
        let route = ROUTES[usize::from(number) % ROUTES.len()];
        get(route).instrument(info_span!("get", route)).await;
        stream.write_u8(number).await?;
    }
}

/// Returns how many requests it made.
fn client(server: SocketAddr, number: u8) -> io::Result<u64> {
    let mut stream = std::net::TcpStream::connect(server)?;
    stream.set_nodelay(true)?;
    let began = Instant::now();
    let mut requests = 0;
    while began.elapsed() < Duration::from_secs(3) {
        stream.write_all(&[number])?;
        stream.read_exact(&mut [0])?;
        requests += 1;
    }
    Ok(requests)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let layer = taillight_tracing::layer().label_with(&["route"]);
    tracing_subscriber::registry().with(layer).init();

    let mut arguments = std::env::args().skip(1);
    let (Some(fault), Some(workers)) = (arguments.next(), arguments.next()) else {
        return Err("usage: service cpu|sleep|backend WORKERS".into());
    };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers.parse()?)
        .enable_all()
        .build()?;
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    runtime.spawn(housekeeping(fault));
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream));
        }
    });

    let clients = [0, 1, 2, 3].map(|number| std::thread::spawn(move || client(address, number)));
    let mut requests = 0;
    for client in clients {
        requests += client.join().expect("a client does not panic")?;
    }
    println!("{requests}");
    Ok(())
}
