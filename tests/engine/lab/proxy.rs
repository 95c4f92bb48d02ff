//! A proxy in front of the shared broker that holds chosen requests back, as a slow network might.
//!
//! It lets a test catch a job at an exact step, such as with a transaction written but not ended, with no sleeping and
//! no hook in the product.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use tranche_testkit::free_port;

use super::kafka;

/// By Kafka's API keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Produce = 0,
    Fetch = 1,
    ListOffsets = 2,
    EndTxn = 26,
    Any = -1,
}

pub struct Proxy {
    pub address: String,
    gate: Arc<Gate>,
}

#[derive(Default)]
struct Gate {
    state: Mutex<GateState>,
    changed: Condvar,
}

#[derive(Default)]
struct GateState {
    holds: Option<Request>,
    /// How many requests were ever held. Each waits for the verdict at its own index.
    caught: usize,
    is_delivered: Vec<bool>,
    is_closed: bool,
    /// A topic, and whether a Produce request for it has been made to fail.
    refuses: Option<(String, bool)>,
    /// An offset in Fetch requests, and what the broker gets for it.
    misdirects: Option<[i64; 2]>,
    /// An offset in answers to ListOffsets, and how many more of them give zero for it.
    falsifies: Option<(i64, u32)>,
}

impl Proxy {
    pub fn start() -> Self {
        let broker = kafka().bootstrap();
        let (host, broker_port) = broker.rsplit_once(':').unwrap();
        let port = free_port();
        let listener = TcpListener::bind((host, port)).unwrap();
        // Replies name a broker by its host and then its port, so swapping those bytes keeps clients on the proxy.
        let names =
            [broker_port.parse().unwrap(), port].map(|port| [host.as_bytes(), &u32::from(port).to_be_bytes()].concat());

        let proxy = Self { address: format!("{host}:{port}"), gate: Arc::default() };
        let gate = proxy.gate.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !gate.state.lock().unwrap().is_closed) {
                let _ = serve(client, broker, gate.clone(), names.clone());
            }
        });
        proxy
    }

    /// From now on, such a request waits, and so does all that follows it on its connection.
    pub fn hold(&self, request: Request) {
        self.update(|state| state.holds = Some(request));
    }

    /// Has the broker refuse the next Produce request for `topic`, as one does that does not lead it yet.
    pub fn refuse_once(&self, topic: &str) {
        self.update(|state| state.refuses = Some((topic.to_owned(), false)));
    }

    /// A fetch at `offset` gets the empty answer of one at the log's `end`.
    pub fn hide_records(&self, offset: i64, end: i64) {
        self.update(|state| state.misdirects = Some([offset, end]));
    }

    /// The next answer to ListOffsets that has `offset` gives zero for it.
    pub fn falsify_once(&self, offset: i64) {
        self.update(|state| state.falsifies = Some((offset, 1)));
    }

    pub fn has_falsified(&self) -> bool {
        self.gate.state.lock().unwrap().falsifies.is_some_and(|(_, left)| left == 0)
    }

    pub fn has_refused(&self) -> bool {
        self.gate.state.lock().unwrap().refuses.as_ref().is_some_and(|(_, is_done)| *is_done)
    }

    /// Lets new requests pass. Those that wait go on waiting.
    pub fn stop_holding(&self) {
        self.update(|state| state.holds = None);
    }

    pub fn waiting(&self) -> usize {
        let state = self.gate.state.lock().unwrap();
        state.caught - state.is_delivered.len()
    }

    /// Delivers the request that has waited longest, even if its sender is gone.
    pub fn deliver_one(&self) {
        assert!(self.waiting() > 0, "no request waits");
        self.update(|state| state.is_delivered.push(true));
    }

    /// Delivers all that wait, and holds no more.
    pub fn deliver_all(&self) {
        self.open(true);
    }

    /// Loses all that wait, with their connections, and holds no more.
    pub fn lose_all(&self) {
        self.open(false);
    }

    fn open(&self, is_delivered: bool) {
        self.update(|state| {
            state.holds = None;
            state.is_delivered.resize(state.caught, is_delivered);
        });
    }

    fn update(&self, change: impl FnOnce(&mut GateState)) {
        change(&mut self.gate.state.lock().unwrap());
        self.gate.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.lose_all();
        self.update(|state| state.is_closed = true);
        let _ = TcpStream::connect(&self.address);
    }
}

impl Gate {
    /// The request goes out under a name that no topic has.
    fn misname(&self, frame: &mut [u8]) {
        if let Some((topic, is_done @ false)) = &mut self.state.lock().unwrap().refuses {
            *is_done = replace(frame, topic.as_bytes(), topic.to_uppercase().as_bytes());
        }
    }

    fn restore_name(&self, frame: &mut [u8]) {
        if let Some((topic, true)) = &self.state.lock().unwrap().refuses {
            replace(frame, topic.to_uppercase().as_bytes(), topic.as_bytes());
        }
    }

    /// Blocks while the request is held, and says whether to deliver it.
    fn admits(&self, api_key: i16) -> bool {
        let mut state = self.state.lock().unwrap();
        if !state.holds.is_some_and(|held| held == Request::Any || held as i16 == api_key) {
            return true;
        }
        let ticket = state.caught;
        state.caught += 1;
        self.changed.wait_while(state, |state| state.is_delivered.len() <= ticket).unwrap().is_delivered[ticket]
    }
}

fn serve(mut client: TcpStream, broker: &str, gate: Arc<Gate>, [real, proxied]: [Vec<u8>; 2]) -> io::Result<()> {
    let mut broker = TcpStream::connect(broker)?;
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let (mut to_client, mut from_broker) = (client.try_clone()?, broker.try_clone()?);
    let (reply_gate, (asked, awaited)) = (gate.clone(), std::sync::mpsc::channel());
    thread::spawn(move || {
        while let Ok(mut frame) = read_frame(&mut client) {
            let api_key = i16::from_be_bytes([frame[4], frame[5]]);
            if api_key == Request::Produce as i16 {
                gate.misname(&mut frame);
            }
            if let Some([offset, end]) =
                gate.state.lock().unwrap().misdirects.filter(|_| api_key == Request::Fetch as i16)
            {
                replace(&mut frame, &offset.to_be_bytes(), &end.to_be_bytes());
            }
            let _ = asked.send((frame[8..12].to_vec(), api_key));
            if !gate.admits(api_key) || broker.write_all(&frame).is_err() {
                break;
            }
        }
        // Only this half, so that the broker still acts on what it was sent.
        broker.shutdown(Shutdown::Write)
    });
    thread::spawn(move || {
        while let Ok(mut frame) = read_frame(&mut from_broker) {
            replace(&mut frame, &real, &proxied);
            reply_gate.restore_name(&mut frame);
            let request = awaited.try_iter().find(|(correlation, _)| *correlation == frame[4..8]);
            if request.is_some_and(|(_, api_key)| api_key == Request::ListOffsets as i16)
                && let Some((offset, left @ 1..)) = &mut reply_gate.state.lock().unwrap().falsifies
            {
                *left -= u32::from(replace(&mut frame, &offset.to_be_bytes(), &[0; 8]));
            }
            let _ = to_client.write_all(&frame);
        }
        to_client.shutdown(Shutdown::Both)
    });
    Ok(())
}

/// Says whether there was any. The two are of one length.
fn replace(frame: &mut [u8], old: &[u8], new: &[u8]) -> bool {
    let mut has_replaced = false;
    while let Some(start) = frame.windows(old.len()).position(|bytes| bytes == old) {
        frame[start..start + old.len()].copy_from_slice(new);
        has_replaced = true;
    }
    has_replaced
}

/// With its length in front.
fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; 4 + u32::from_be_bytes(length) as usize];
    frame[..4].copy_from_slice(&length);
    stream.read_exact(&mut frame[4..])?;
    Ok(frame)
}
