//! Ports, and just enough HTTP to ask a local server a question.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

/// Above the ports of `tranche chaos`, which runs beside other tests.
const FIRST_PORT: u32 = 22_000;
const PORTS: u32 = 10_000;

/// A port that nothing listens on. It lies below the range that the kernel gives to outgoing connections and is not
/// handed out twice, so it stays free while its server starts or restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(uuid::Uuid::new_v4().as_fields().0 % PORTS));
    (0..PORTS)
        .map(|_| (FIRST_PORT + NEXT.fetch_add(1, Ordering::Relaxed) % PORTS) as u16)
        .find(|port| probe(*port).is_ok())
        .expect("a free port")
}

/// Binds but never listens. A child that another thread is starting holds a copy of every socket until its exec, and
/// the copy of a listener would keep the port from its server.
fn probe(port: u16) -> io::Result<()> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)).into())
}

/// `127.0.0.1:PORT`, with a port from [`free_port`].
pub fn free_address() -> String {
    format!("127.0.0.1:{}", free_port())
}

#[derive(Debug)]
pub struct HttpReply {
    pub status: u16,
    pub body: String,
}

/// One plain HTTP request. It speaks HTTP/1.0, so the reply is never chunked.
pub fn http(method: &str, address: &str, path: &str, headers: &[(&str, &str)], body: &str) -> io::Result<HttpReply> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let length = body.len();
    let request =
        format!("{method} {path} HTTP/1.0\r\nHost: {address}\r\nContent-Length: {length}\r\n{headers}\r\n{body}");
    stream.write_all(request.as_bytes())?;

    let mut reply = Vec::new();
    let mut piece = [0; 16 << 10];
    while !is_whole(&reply) {
        match stream.read(&mut piece)? {
            0 => break,
            count => reply.extend_from_slice(&piece[..count]),
        }
    }
    let reply = String::from_utf8_lossy(&reply);
    let parsed = reply.split_once("\r\n\r\n").and_then(|(head, body)| {
        let status = head.split(' ').nth(1)?.parse().ok()?;
        Some(HttpReply { status, body: body.to_owned() })
    });
    parsed.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "the reply is not HTTP"))
}

/// SeaweedFS often takes seconds to close a connection, so a reply that gives its length is not read to the close.
fn is_whole(reply: &[u8]) -> bool {
    let Some(end) = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n") else { return false };
    let head = String::from_utf8_lossy(&reply[..end]).to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse::<usize>().ok());
    length.is_some_and(|length| reply.len() >= end + 4 + length)
}
