//! HTTP calls that carry a key: to a model, or to a tool server.

use std::time::Duration;

use reqwest::{Client, ClientBuilder};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

/// It follows no redirect, which could take a key elsewhere. `limit` says how long a reply may take.
pub(crate) fn client(
    url: &str,
    limit: impl FnOnce(ClientBuilder) -> ClientBuilder,
) -> Result<Client, String> {
    let mut builder = limit(Client::builder())
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_PATIENCE);
    if fencepost_client::is_loopback(url) {
        builder = builder.no_proxy();
    }
    if url.starts_with("http:") {
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(explain)
}

/// By its first cause, and without the address, which may hold a key.
pub(crate) fn explain(error: reqwest::Error) -> String {
    let error: &dyn std::error::Error = &error.without_url();
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
