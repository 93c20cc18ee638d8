//! Loopback connections.

use std::net::{TcpListener, TcpStream, UdpSocket};

/// A free port on the loopback address.
pub const ANY_PORT: &str = "127.0.0.1:0";

/// A listener on a free port.
pub fn listener() -> TcpListener {
    TcpListener::bind(ANY_PORT).unwrap()
}

/// The connecting and the accepted end of a new connection.
pub fn connection() -> (TcpStream, TcpStream) {
    let listener = listener();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (far, _) = listener.accept().unwrap();
    (near, far)
}

/// Two UDP sockets that are connected to each other.
pub fn datagram_pair() -> (UdpSocket, UdpSocket) {
    let [near, far] = [(); 2].map(|()| UdpSocket::bind(ANY_PORT).unwrap());
    near.connect(far.local_addr().unwrap()).unwrap();
    far.connect(near.local_addr().unwrap()).unwrap();
    (near, far)
}
