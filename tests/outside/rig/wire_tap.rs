//! A proxy in front of the database that cuts or silences connections, and loses the replies to
//! commits.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::Notify;

use crate::support::*;

/// Only a transaction that has this word in it can lose its reply. That tells the clients' work
/// from the passes'.
pub const MARK: &str = "marked";
/// `ReadyForQuery`, outside any transaction: what came before it is committed.
const COMMITTED: &[u8] = b"Z\0\0\0\x05I";
/// How the reply to a `Parse` begins, which has not run anything yet.
const PARSED: &[u8] = b"1\0\0\0\x04";

pub struct WireTap {
    pub address: SocketAddr,
    orders: Arc<Orders>,
}

#[derive(Default)]
struct Orders {
    cut: Notify,
    silence: Notify,
    replies_to_lose: AtomicU32,
}

impl WireTap {
    pub async fn start(database: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tap = Self {
            address: listener.local_addr().unwrap(),
            orders: Arc::default(),
        };
        let orders = tap.orders.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, database.clone(), orders.clone()));
            }
        });
        tap
    }

    pub fn cut(&self) {
        self.orders.cut.notify_waiters();
    }

    /// As after a failover: the open connections carry nothing more and are never closed, and new
    /// ones work.
    pub fn silence(&self) {
        self.orders.silence.notify_waiters();
    }

    /// Loses this many replies to commits, and returns once they are lost.
    pub async fn lose_replies(&self, count: u32) {
        self.orders.replies_to_lose.store(count, SeqCst);
        eventually("the replies are lost", async || {
            (self.orders.replies_to_lose.load(SeqCst) == 0).then_some(())
        })
        .await;
    }
}

async fn relay(mut client: TcpStream, database: PathBuf, orders: Arc<Orders>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut database = UnixStream::connect(database).await?;
    let mut cut = pin!(orders.cut.notified());
    let mut silence = pin!(orders.silence.notified());
    let mut request = vec![0; 1 << 16];
    let mut reply = vec![0; 1 << 16];
    let mut marked = false;
    loop {
        tokio::select! {
            () = &mut cut => return Ok(()),
            () = &mut silence => return std::future::pending().await,
            read = client.read(&mut request) => {
                let request @ [_, ..] = &request[..read?] else { return Ok(()) };
                marked |= orders.replies_to_lose.load(SeqCst) > 0 && request.windows(MARK.len()).any(|window| window == MARK.as_bytes());
                database.write_all(request).await?;
            }
            read = database.read(&mut reply) => {
                let reply @ [_, ..] = &reply[..read?] else { return Ok(()) };
                let is_commit = reply.ends_with(COMMITTED) && !reply.starts_with(PARSED);
                if is_commit && std::mem::take(&mut marked)
                    && orders.replies_to_lose.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok()
                {
                    return Ok(());
                }
                client.write_all(reply).await?;
            }
        }
    }
}
