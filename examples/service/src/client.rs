//! Asks the service for stock levels, with a timeout, retries and a cache.

use reqwest::Url;
use std::collections::HashMap;
use std::fmt::Display;
use std::num::ParseIntError;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(30);
const PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];
const FRESH_FOR: Duration = Duration::from_secs(5 * 60);

/// Why there is no stock level.
#[derive(Debug)]
pub enum Error {
    /// The last request failed.
    Http(reqwest::Error),
    /// The answer is not a number.
    Answer(ParseIntError),
}

/// A client of one server.
#[derive(Debug)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    cache: HashMap<String, (Instant, u32)>,
}

impl Client {
    /// A client of the server at `address`, which is a host with or without a port.
    pub fn new(address: impl Display) -> reqwest::Result<Self> {
        let http = reqwest::Client::builder().timeout(TIMEOUT).no_proxy().build()?;
        let base = http.get(format!("http://{address}/stock")).build()?.url().clone();
        Ok(Client { http, base, cache: HashMap::new() })
    }

    /// How many of `item` were left at some time in the last five minutes.
    pub async fn stock(&mut self, item: &str) -> Result<u32, Error> {
        if let Some(&(fetched, count)) = self.cache.get(item)
            && fetched.elapsed() < FRESH_FOR
        {
            return Ok(count);
        }
        let answer = self.fetch_with_retries(item).await.map_err(Error::Http)?;
        let count = answer.parse().map_err(Error::Answer)?;
        self.cache.insert(item.into(), (Instant::now(), count));
        Ok(count)
    }

    async fn fetch_with_retries(&self, item: &str) -> reqwest::Result<String> {
        for pause in PAUSES {
            match self.fetch(item).await {
                Err(error) if error.status().is_none_or(|status| status.is_server_error()) => {
                    tokio::time::sleep(pause).await;
                }
                settled => return settled,
            }
        }
        self.fetch(item).await
    }

    async fn fetch(&self, item: &str) -> reqwest::Result<String> {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an http URL has a path").push(item);
        self.http.get(url).send().await?.error_for_status()?.text().await
    }
}
