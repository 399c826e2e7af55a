//! Receives the browser's redirect on a loopback port, as RFC 8252 describes.
//!
//! It reads the one request line by hand, so that the feature `mcp` needs no HTTP server.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::sign_in::parameter;

const MAX_REQUEST_BYTES: u64 = 64 << 10;
const REQUEST_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Loopback {
    listener: TcpListener,
    uri: Url,
}

impl Loopback {
    /// Listens on `port`, which a client was registered with, or else on any that is free.
    pub async fn bind(port: Option<u16>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0))).await?;
        let host = if port.is_some() { "localhost" } else { "127.0.0.1" };
        let uri = format!("http://{host}:{}/callback", listener.local_addr()?.port());
        Ok(Self { listener, uri: Url::parse(&uri).map_err(io::Error::other)? })
    }

    pub fn uri(&self) -> &str {
        self.uri.as_str()
    }

    /// The URL of the first request that has this `state`. Browsers also ask for icons, and open
    /// connections that they never use.
    pub async fn answer(self, state: &str) -> io::Result<Url> {
        let mut requests = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => {
                    let serving = serve(accepted?.0, self.uri.clone(), state.to_owned());
                    requests.spawn(timeout(REQUEST_PATIENCE, serving));
                }
                Some(served) = requests.join_next() => {
                    if let Ok(Ok(Some(url))) = served {
                        return Ok(url);
                    }
                }
            }
        }
    }
}

async fn serve(mut socket: TcpStream, base: Url, state: String) -> Option<Url> {
    let mut lines = BufReader::new((&mut socket).take(MAX_REQUEST_BYTES)).lines();
    let first_line = lines.next_line().await.ok()??;
    // Closing a socket with unread headers would show the person an error.
    while !lines.next_line().await.ok()??.is_empty() {}
    let url = first_line.split(' ').nth(1).and_then(|target| base.join(target).ok());
    let url = url.filter(|url| parameter(url, "state").is_some_and(|given| given == state));
    let (status, text) = match url {
        Some(_) => ("200 OK", "You can close this page."),
        None => ("404 Not Found", "This is not the answer to the sign-in."),
    };
    let head =
        format!("content-type: text/plain\r\ncontent-length: {}\r\nconnection: close", text.len());
    let _ = socket.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{text}").as_bytes()).await;
    url
}
