//! Requests to the tests' own servers, and their answers.

use std::{
    io::{BufRead, BufReader, Read, Write},
    sync::LazyLock,
    time::Duration,
};

use anyhow::{Context, Result};
use ureq::Agent;

static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    let config = Agent::config_builder().proxy(None).http_status_as_error(false).max_idle_connections(0);
    config.timeout_global(Some(Duration::from_secs(60))).build().into()
});

/// The status and the body.
pub fn get(url: &str) -> Result<(u16, String)> {
    let mut reply = AGENT.get(url).call()?;
    Ok((reply.status().as_u16(), reply.body_mut().read_to_string()?))
}

pub fn post(url: &str, content_type: &str, body: &str) -> Result<String> {
    Ok(AGENT.post(url).content_type(content_type).send(body)?.body_mut().read_to_string()?)
}

pub struct Request {
    pub path: String,
    pub authorization: String,
    pub body: String,
}

/// Serves one request, with the status and the JSON that `reply` gives.
pub fn answer(mut client: impl Read + Write, reply: impl Fn(&Request) -> Result<(u16, String)>) -> Result<()> {
    let mut reader = BufReader::new(&mut client);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |wanted| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map_or("", |(_, value)| value)
    };
    let body = std::io::read_to_string(reader.take(header("content-length").parse().unwrap_or(0)))?;
    let path = head.first().and_then(|line| line.split(' ').nth(1)).context("no request")?.into();
    let (status, body) = reply(&Request { path, authorization: header("authorization").into(), body })?;
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", body.len());
    Ok(client.write_all(format!("HTTP/1.1 {status} Reply\r\n{headers}\r\n\r\n{body}").as_bytes())?)
}
