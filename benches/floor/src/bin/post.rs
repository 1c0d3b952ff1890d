//! The least that one HTTP/1.1 call a record costs: no Kafka, one body posted over and over.
//!
//! `post ADDRESS CONNECTIONS`

use bytes::Bytes;
use http_body_util::Full;
use hyper::{Request, client::conn::http1};
use hyper_util::rt::TokioIo;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().collect();
    for _ in 0..args[2].parse()? {
        let socket = tokio::net::TcpStream::connect(&args[1]).await?;
        socket.set_nodelay(true)?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        tokio::spawn(async move {
            while sender.ready().await.is_ok() {
                let order = Full::new(Bytes::from_static(&[b' '; 450]));
                let request =
                    Request::post("/record").header("host", "localhost").body(order).expect("a valid request");
                sender.send_request(request).await.expect("an answer");
            }
        });
    }
    std::future::pending().await
}
