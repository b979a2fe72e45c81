//! Asks the kernel, through sock_diag(7), which Unix user a TCP socket on this machine belongs to.

use std::io;
use std::net::SocketAddr;

use netlink_packet_core::{NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

const ANY_COOKIE: [u8; 8] = [0xff; 8];

/// The user of the socket at `peer` that is connected to `own`. It is one lookup in a hash table, and never waits.
pub fn peer_uid(peer: SocketAddr, own: SocketAddr) -> io::Result<u32> {
    // If the connection is gone, the kernel answers with any socket that listens on the peer's port.
    let found = Some(find(peer, own)?).filter(|socket| ends(socket) == (canonical(peer), canonical(own)));
    found.as_ref().and_then(owner).ok_or_else(|| io::Error::other("its other end has been closed"))
}

/// The user who has accepted the connection from `own` to `server`, or else the one who can.
pub(super) fn server_uid(server: SocketAddr, own: SocketAddr) -> io::Result<u32> {
    // Nothing is connected to port 0, so this finds the listener. It comes first because a connection that is
    // still unaccepted afterwards has had that listener all along.
    let listener = find(server, SocketAddr::new(own.ip(), 0));
    peer_uid(server, own).or_else(|_| owner(&listener?).ok_or_else(|| io::Error::other("it has been closed")))
}

/// A socket that no process holds, because it has been closed or is yet to be accepted, has no inode. The kernel
/// may show it as root's.
fn owner(socket: &InetResponseHeader) -> Option<u32> {
    (socket.inode != 0).then_some(socket.uid)
}

fn ends(InetResponseHeader { socket_id: id, .. }: &InetResponseHeader) -> (SocketAddr, SocketAddr) {
    let (source, destination) = ((id.source_address, id.source_port), (id.destination_address, id.destination_port));
    (canonical(source.into()), canonical(destination.into()))
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// The socket that would get a packet sent from `remote` to `local`.
fn find(local: SocketAddr, remote: SocketAddr) -> io::Result<InetResponseHeader> {
    let (local, remote) = (canonical(local), canonical(remote));
    let request = InetRequest {
        family: if local.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id: SocketId {
            source_address: local.ip(),
            source_port: local.port(),
            destination_address: remote.ip(),
            destination_port: remote.port(),
            interface_id: 0,
            cookie: ANY_COOKIE,
        },
    };
    let mut request = NetlinkMessage::new(NetlinkHeader::default(), SockDiagMessage::InetRequest(request).into());
    request.header.flags = NLM_F_REQUEST;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    let kernel = Socket::new(NETLINK_SOCK_DIAG)?;
    // A connected socket takes messages from nobody else.
    kernel.connect(&netlink_sys::SocketAddr::new(0, 0))?;
    kernel.send(&bytes, 0)?;
    let (reply, _) = kernel.recv_from_full()?;
    match NetlinkMessage::<SockDiagMessage>::deserialize(&reply).map_err(io::Error::other)?.payload {
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(socket)) => Ok(socket.header),
        NetlinkPayload::Error(error) => Err(error.to_io()),
        _ => Err(io::Error::other("the kernel's answer names no socket")),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_has_a_user_only_while_a_process_holds_it() {
        let me = uzers::get_effective_uid();
        for (listen, dial) in [
            ("127.0.0.1", "127.0.0.1"),
            ("::1", "::1"),
            ("::ffff:127.0.0.1", "127.0.0.1"),
            ("127.0.0.1", "::ffff:127.0.0.1"),
        ] {
            let Ok(listener) = TcpListener::bind((listen, 0)) else {
                eprintln!("skipped {listen}: this machine has no IPv6");
                continue;
            };
            let own = listener.local_addr().unwrap();
            let Ok(client) = TcpStream::connect((dial, own.port())) else { continue };
            let serves = || server_uid(client.peer_addr().unwrap(), client.local_addr().unwrap()).unwrap();
            assert_eq!(serves(), me, "{dial} to {listen}: it is yet to be accepted");
            let (_server, peer) = listener.accept().unwrap();
            drop(listener);
            assert_eq!((peer_uid(peer, own).unwrap(), serves()), (me, me), "{dial} to {listen}");
            drop(client);
            assert!(peer_uid(peer, own).is_err(), "{dial} to {listen}");
        }
    }

    #[test]
    fn a_listener_is_not_taken_for_a_peer() {
        let [one, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        assert!(peer_uid(one.local_addr().unwrap(), other.local_addr().unwrap()).is_err());
    }
}
