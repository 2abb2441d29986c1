//! Which user of this machine is at the other end of a TCP connection.
//!
//! TCP has no `SO_PEERCRED`, but the kernel lists every socket of this network namespace with its owner.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

/// An IPv6 socket that is connected to an IPv4 address is in the second table.
const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];

/// A table is no snapshot: a row can be missed while other sockets close.
const READS_MAX: usize = 3;

/// The user who owns the other end of an accepted connection, given its `local_addr` and `peer_addr`.
///
/// `None` if that end is on another machine or in another network namespace, or has been closed. This blocks for some
/// milliseconds, so call it once for a connection, and off the async threads.
pub fn peer_uid(local: SocketAddr, peer: SocketAddr) -> io::Result<Option<u32>> {
    for table in TABLES.iter().cycle().take(TABLES.len() * READS_MAX) {
        let rows = match File::open(table) {
            // The kernel has no IPv6.
            Err(error) if error.kind() == io::ErrorKind::NotFound && *table != TABLES[0] => continue,
            opened => BufReader::new(opened?).lines(),
        };
        for row in rows {
            if let Some(uid) = owner(&row?, peer, local) {
                return Ok(Some(uid));
            }
        }
    }
    Ok(None)
}

/// The owner in a row of a table, if the row is of an open socket from `from` to `to`.
fn owner(row: &str, from: SocketAddr, to: SocketAddr) -> Option<u32> {
    let fields: Vec<_> = row.split_whitespace().collect();
    let [_, source, destination, _, _, _, _, uid, _, inode, ..] = fields[..] else { return None };
    // A socket that its process has closed has no inode, and is listed as root's whoever made it.
    (is_address(source, from) && is_address(destination, to) && inode != "0").then(|| uid.parse().ok())?
}

/// An address is written as 32-bit words in this machine's byte order, in hexadecimal.
fn is_address(field: &str, address: SocketAddr) -> bool {
    let Some((words, port)) = field.split_once(':') else { return false };
    if u16::from_str_radix(port, 16) != Ok(address.port()) {
        return false;
    }
    let word = |start| u32::from_str_radix(words.get(start..start + 8)?, 16).ok();
    let bytes: Vec<u8> = (0..words.len()).step_by(8).filter_map(word).flat_map(u32::to_ne_bytes).collect();
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let ip = v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    ip.is_ok_and(|ip| ip.to_canonical() == address.ip().to_canonical())
}

#[test]
fn an_open_peer_has_its_owner_and_a_closed_one_has_none() {
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::fs::MetadataExt;

    let me = tempfile::tempfile().unwrap().metadata().unwrap().uid();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let local = listener.local_addr().unwrap();
    let client = TcpStream::connect(local).unwrap();
    let (_accepted, peer) = listener.accept().unwrap();
    assert_eq!(peer_uid(local, peer).unwrap(), Some(me));
    drop(client);
    assert_eq!(peer_uid(local, peer).unwrap(), None);
}

#[test]
#[cfg(target_endian = "little")]
fn an_ipv6_socket_can_be_the_peer_of_an_ipv4_one() {
    let mapped = "0000000000000000FFFF00000100007F";
    let row = format!("0: {mapped}:9C40 {mapped}:0050 01 00000000:00000000 00:00000000 00000000 1001 0 4242 1");
    let [from, to] = ["127.0.0.1:40000", "127.0.0.1:80"].map(|address| address.parse().unwrap());
    assert_eq!(owner(&row, from, to), Some(1001));
    assert_eq!(owner(&row, to, from), None);
}
