//! Peers that connect to a job's ports, and then say nothing or too little.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use tranche_testkit::free_address;

use crate::lab::*;

const DESCRIPTORS: usize = 128;

/// More connections than the process has descriptors, each of which has sent `opening`.
fn crowd(address: &str, opening: &[u8]) -> Vec<TcpStream> {
    let connect = |_| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(opening).unwrap();
        stream.set_nonblocking(true).unwrap();
        stream
    };
    (0..DESCRIPTORS + 20).map(connect).collect()
}

fn is_closed(mut stream: &TcpStream) -> bool {
    stream.read_to_end(&mut Vec::new()).map_or_else(|error| error.kind() != ErrorKind::WouldBlock, |_| true)
}

#[test]
fn idle_and_half_sent_connections_stop_neither_batches_nor_peers_that_come_later() {
    let sql = "SELECT id, count(*) AS n FROM t GROUP BY id";
    let mut job = Job::reading(&topic_of(2, 10)).discarding().with(json!({"sql": sql, "mode": "update"}));
    job.launcher = vec!["prlimit".to_owned(), format!("--nofile={DESCRIPTORS}")];
    let shuffle = free_address();
    let (_first, mut driver) = (job.executor("first", &["--listen", &shuffle]), job.driver(0, &[]));
    driver.wait_for("the first batch", |_| job.total("input_rows") == 10);

    let http = [&b""[..], b"GET /healthz HTTP/1.1\r\nHo", b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"];
    let grpc = [&b""[..], b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"];
    let ports = [(&driver.http, &http[..]), (&job.driver_addresses[0], &grpc), (&shuffle, &grpc)];
    let mut left_open = Vec::new();
    for (address, opening) in ports.iter().flat_map(|(address, openings)| openings.iter().map(move |it| (address, it)))
    {
        let mut streams = crowd(address, opening);
        wait_for("most connections to be closed", || {
            streams.retain(|stream| !is_closed(stream));
            streams.len() <= DESCRIPTORS / 16
        });
        left_open.extend(streams);
    }

    let _second = job.executor("second", &[]);
    driver.wait_for_status("the second executor", |status| status["executors"].as_array().unwrap().len() == 2);
    kafka().send(&job.topic, numbered(10..20));
    driver.wait_for("another batch", |_| job.total("input_rows") == 20);
    wait_for("the rest to be closed", || left_open.iter().all(is_closed));
    let status = driver.wait_for_status("a status", |_| true);
    assert_eq!(status["totals"]["executors_lost"], 0);
}
