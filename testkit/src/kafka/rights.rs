//! ACLs on the secured broker. The safe librdkafka API has no call for them, and Kafka's tool would start a JVM.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::Kafka;

/// By Kafka's codes.
#[derive(Clone, Copy, Debug)]
pub enum Right {
    Read = 3,
    Write = 4,
    Create = 5,
    Alter = 7,
    Describe = 8,
}

/// By Kafka's codes.
#[derive(Clone, Copy, Debug)]
pub enum Resource {
    Topic = 2,
    Group = 3,
    TransactionalId = 5,
}

impl Kafka {
    /// Gives [`Self::GUEST`] these rights on every such resource whose name begins with `prefix`.
    pub fn grant(&self, rights: &[Right], resource: Resource, prefix: &str) {
        // API 30 (CreateAcls), version 1, correlation id 1, no client id.
        const HEADER: [u8; 10] = [0, 30, 0, 1, 0, 0, 0, 1, 0xff, 0xff];
        const PREFIXED: u8 = 4;
        const ALLOW: u8 = 3;
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let (name, user, host) = (text(prefix), text(&format!("User:{}", Self::GUEST)), text("*"));
        let mut stream = TcpStream::connect(self.bootstrap()).unwrap();
        for &right in rights {
            let acl = [&[resource as u8][..], &name, &[PREFIXED], &user, &host, &[right as u8, ALLOW]].concat();
            let request = [&HEADER[..], &1_u32.to_be_bytes(), &acl].concat();
            stream.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request].concat()).unwrap();

            let mut length = [0; 4];
            stream.read_exact(&mut length).unwrap();
            let mut answer = vec![0; u32::from_be_bytes(length) as usize];
            stream.read_exact(&mut answer).unwrap();
            // The error follows the correlation id, the throttle time and the count.
            assert_eq!(answer[12..14], [0, 0], "cannot grant {right:?} on {prefix}");
        }
        // A broker applies its cluster's changes in order, so it has the ACLs once it serves a later topic.
        self.topic(1);
    }
}
