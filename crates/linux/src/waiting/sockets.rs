//! Sockets' peers, from the tables of a process's network namespace.
//!
//! Borrowing the descriptor would be quicker, but that keeps a socket open and moves it to our traffic class.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use emberprof_pipeline::{Task, Timestamp};
use rustc_hash::FxHashMap;

use crate::timestamp;

/// Reading the tables takes at most one part in this many of our time, after the first [`ALLOWANCE`].
const READ_SHARE: u64 = 50;
const ALLOWANCE: u64 = 20_000_000;
const MAX_KNOWN: usize = 200_000;
const TCP_LISTEN: &str = "0A";
const UNIX_ACCEPTS: &str = "00010000";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Socket {
    Listening,
    Connected(String),
    Other,
}

#[derive(Default)]
pub struct Sockets {
    /// By inode.
    known: FxHashMap<u64, Socket>,
    /// When the time that has been spent on tables will have been earned.
    paid_up: Timestamp,
}

impl Sockets {
    pub fn find(&mut self, task: Task, inode: u64) -> Socket {
        let began = timestamp();
        if !self.known.contains_key(&inode) && self.paid_up < began + ALLOWANCE * READ_SHARE {
            if self.known.len() > MAX_KNOWN {
                self.known.clear();
            }
            for table in ["unix", "tcp", "tcp6", "udp", "udp6"] {
                let bytes = fs::read(format!("/proc/{}/net/{table}", task.tid)).unwrap_or_default();
                let parse = if table == "unix" { unix_row } else { internet_row };
                // One that is yet to be connected is looked up again when it is waited on.
                let is_settled = |(found, socket): &(u64, Socket)| *socket != Socket::Other || *found == inode;
                self.known.extend(String::from_utf8_lossy(&bytes).lines().filter_map(parse).filter(is_settled));
                if self.known.contains_key(&inode) {
                    break;
                }
            }
            self.known.entry(inode).or_insert(Socket::Other);
            self.paid_up = self.paid_up.max(began) + timestamp().since(began) * READ_SHARE;
        }
        self.known.get(&inode).cloned().unwrap_or(Socket::Other)
    }
}

fn internet_row(row: &str) -> Option<(u64, Socket)> {
    let mut fields = row.split_whitespace();
    let (host, port) = fields.nth(2)?.split_once(':')?;
    let state = fields.next()?;
    let inode = fields.nth(5)?.parse().ok()?;
    // An address is written as the 32-bit words that it lies in memory as.
    let word = |at: usize| u32::from_str_radix(host.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let host = match host.len() {
        8 => IpAddr::from(word(0)?),
        _ => IpAddr::from(<[u8; 16]>::try_from([word(0)?, word(8)?, word(16)?, word(24)?].concat()).ok()?),
    };
    let socket = match u16::from_str_radix(port, 16).ok()? {
        _ if state == TCP_LISTEN => Socket::Listening,
        0 => Socket::Other,
        port => Socket::Connected(SocketAddr::new(host.to_canonical(), port).to_string()),
    };
    Some((inode, socket))
}

/// The table has a path only for the end that has accepted a connection.
fn unix_row(row: &str) -> Option<(u64, Socket)> {
    let mut fields = row.split_whitespace();
    let flags = fields.nth(3)?;
    let inode = fields.nth(2)?.parse().ok()?;
    let path = fields.collect::<Vec<_>>().join(" ");
    Some((inode, if flags == UNIX_ACCEPTS { Socket::Listening } else { Socket::Connected(format!("unix:{path}")) }))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_socket_is_known_by_its_peer() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let client = TcpStream::connect(server).unwrap();
        let find = |socket| {
            Sockets::default().find(Task::leader(std::process::id()), rustix::fs::fstat(socket).unwrap().st_ino)
        };
        assert_eq!(find(listener.as_fd()), Socket::Listening);
        assert_eq!(find(client.as_fd()), Socket::Connected(server.to_string()));
    }

    #[test]
    fn addresses_of_version_6_read_as_they_are_written() {
        for (host, peer) in
            [("00000000000000000000000001000000", "[::1]:80"), ("0000000000000000FFFF00000100007F", "127.0.0.1:80")]
        {
            let row = format!("0: {host}:1F90 {host}:0050 01 00000000:00000000 00:00000000 00000000 0 0 77 1");
            assert_eq!(internet_row(&row), Some((77, Socket::Connected(peer.to_owned()))));
        }
    }
}
