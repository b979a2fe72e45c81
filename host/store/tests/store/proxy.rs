//! A network between a client and etcd that fails on cue.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

/// What a value must contain for its request to meet [`Fault::LoseAnswer`] or [`Fault::Delay`].
pub(crate) const MARK: &[u8] = b"the marked value";

#[derive(Default)]
pub(crate) enum Fault {
    #[default]
    None,
    /// Passes on this many bytes of requests, and then no more.
    CutAfter(usize),
    LoseAnswer,
    Delay,
    /// What `Delay` becomes: the request, and the connection that it was on its way through.
    Delayed(Vec<u8>, TcpStream),
}

#[derive(Clone)]
pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    fault: Arc<Mutex<Fault>>,
}

impl Proxy {
    pub(crate) async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), fault: Arc::default() };
        let relay = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay.clone().relay(client, server));
            }
        });
        proxy
    }

    /// Returns the fault that was set.
    pub(crate) fn set(&self, fault: Fault) -> Fault {
        std::mem::replace(&mut self.fault.lock().unwrap(), fault)
    }

    async fn relay(self, mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut request, mut answer) = (vec![0; 65_536], vec![0; 65_536]);
        loop {
            let request = tokio::select! {
                read = client.read(&mut request) => &request[..read?],
                read = server.read(&mut answer) => match read? {
                    0 => return Ok(()),
                    length => {
                        client.write_all(&answer[..length]).await?;
                        continue;
                    }
                },
            };
            match self.fault_for(request) {
                Fault::None if !request.is_empty() => server.write_all(request).await?,
                Fault::LoseAnswer => {
                    server.write_all(&with_the_rest(request, &mut client).await).await?;
                    await_answer(&mut server).await;
                    return Ok(());
                }
                Fault::Delay => {
                    self.set(Fault::Delayed(with_the_rest(request, &mut client).await, server));
                    return Ok(());
                }
                _ => return Ok(()),
            }
        }
    }

    fn fault_for(&self, request: &[u8]) -> Fault {
        match &mut *self.fault.lock().unwrap() {
            Fault::CutAfter(left) => {
                *left = left.saturating_sub(request.len());
                if *left == 0 { Fault::CutAfter(0) } else { Fault::None }
            }
            fault @ (Fault::LoseAnswer | Fault::Delay) if request.windows(MARK.len()).any(|it| it == MARK) => {
                std::mem::take(fault)
            }
            _ => Fault::None,
        }
    }
}

async fn with_the_rest(start: &[u8], client: &mut TcpStream) -> Vec<u8> {
    let mut request = start.to_vec();
    while let Ok(Ok(1..)) = timeout(Duration::from_millis(200), client.read_buf(&mut request)).await {}
    request
}

/// Discards what etcd says, until it has been quiet for a while.
pub(crate) async fn await_answer(server: &mut TcpStream) {
    while let Ok(Ok(1..)) = timeout(Duration::from_secs(1), server.read(&mut [0; 4096])).await {}
}
