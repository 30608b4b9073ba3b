//! Locked-down servers: TLS, logins, ACLs, credentials that change, and secrets that stay secret.

mod broker;
mod kafka;
mod pki;
mod registry;
mod secrets;
mod store;

use std::{net::TcpListener, thread};

use anyhow::{Result, ensure};
use openssl::ssl::SslAcceptor;

use crate::support::{
    eventually,
    http::{self, Request},
    worker::Worker,
};

/// Returns its URL.
fn serve_https(acceptor: SslAcceptor, reply: impl Fn(&Request) -> Result<(u16, String)> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let clients = listener.incoming().flatten().filter_map(|client| acceptor.accept(client).ok());
        clients.for_each(|client| drop(http::answer(client, &reply)));
    });
    url
}

#[track_caller]
fn expect_logged(worker: &Worker, words: &str) {
    eventually(|| {
        ensure!(worker.process.output().contains(words), "the log should say {words:?}");
        Ok(())
    });
}
