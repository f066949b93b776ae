//! A profile store, and what its answers mean.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Context;
use emberprof_analysis::export::push::{Protocol, Request, partial_rejection};
use emberprof_model::text;
use emberprof_symbols::http;
use ureq::http::{HeaderValue, Uri};

const TOKEN_VARIABLE: &str = "EMBERPROF_PUSH_TOKEN";
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE: u64 = 64 << 10;

pub struct Destination {
    pub protocol: Protocol,
    /// Without a closing slash.
    pub root: String,
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, url) = text.trim().split_once('=').unwrap_or_default();
        let protocol = match name.trim().to_lowercase().as_str() {
            "otlp" => Protocol::Otlp,
            "pyroscope" => Protocol::Pyroscope,
            "parca" => Protocol::Parca,
            _ => return Err("write --push as otlp=URL, pyroscope=URL or parca=URL".to_owned()),
        };
        let uri = url.trim().parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.ok_or("the URL of --push is the server's root, such as https://profiles.example:4318")?;
        if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) || uri.query().is_some() {
            return Err(format!(
                "the URL of --push takes no password or query, since anyone can read a command line; \
                 give a token with --token-file or in {TOKEN_VARIABLE}"
            ));
        }
        Ok(Self { protocol, root: url.trim().trim_end_matches('/').to_owned() })
    }
}

pub struct Server {
    pub destination: Destination,
    agent: ureq::Agent,
    token_file: Option<PathBuf>,
    tenant: Option<String>,
}

/// What has become of a request. Each text says why.
pub enum Verdict {
    Accepted,
    /// It will never be taken whole, so it must not be sent again.
    Rejected(String),
    /// It may be taken later, and the server may have said when.
    Retry(String, Option<Duration>),
    /// No request will be taken until the address or the token is changed.
    Unwelcome(String),
}

impl Server {
    pub fn new(destination: Destination, token_file: Option<PathBuf>, tenant: Option<String>) -> anyhow::Result<Self> {
        let server = Self { agent: http::agent(&destination.root), destination, token_file, tenant };
        server.authorization()?;
        Ok(server)
    }

    /// The file is read for each request, so that its token can be replaced.
    fn authorization(&self) -> anyhow::Result<Option<HeaderValue>> {
        let token = match &self.token_file {
            Some(path) => {
                let bytes =
                    std::fs::read(path).with_context(|| format!("cannot read the token in {}", path.display()))?;
                text::decode(&bytes).trim().to_owned()
            }
            None => std::env::var(TOKEN_VARIABLE).unwrap_or_default().trim().to_owned(),
        };
        if token.is_empty() {
            anyhow::ensure!(self.token_file.is_none(), "the file of --token-file is empty; put the token in it");
            return Ok(None);
        }
        let mut value =
            HeaderValue::from_str(&format!("Bearer {token}")).context("the token must be one line of text")?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    pub fn send(&self, request: &Request) -> Verdict {
        let mut response = match self.post(request) {
            Ok(response) => response,
            Err(error) => return Verdict::Retry(format!("{error:#}"), None),
        };
        let status = response.status();
        let why = format!("it answered {status}");
        let is_otlp = self.destination.protocol == Protocol::Otlp;
        let delay = response.headers().get("Retry-After").and_then(|value| retry_after(value.to_str().ok()?));
        match status.as_u16() {
            200..300 => {
                let body = response.body_mut().with_config().limit(MAX_RESPONSE).read_to_vec().unwrap_or_default();
                let rejection = partial_rejection(&body).filter(|_| is_otlp);
                rejection.map_or(Verdict::Accepted, |what| Verdict::Rejected(format!("it dropped {what}")))
            }
            429 | 502..=504 => Verdict::Retry(why, delay),
            408 | 500.. if !is_otlp => Verdict::Retry(why, delay),
            300..=399 | 401 | 403..=405 => Verdict::Unwelcome(why),
            _ => Verdict::Rejected(why),
        }
    }

    fn post(&self, request: &Request) -> anyhow::Result<ureq::http::Response<ureq::Body>> {
        let post = self.agent.post(format!("{}{}", self.destination.root, request.path));
        // A redirect could take the token elsewhere.
        let config = post.config().http_status_as_error(false).max_redirects(0).timeout_global(Some(TIMEOUT));
        let mut post = config.build().query_pairs(request.query.iter().map(|(key, value)| (key, value)));
        for (name, value) in
            request.headers.iter().copied().chain(self.tenant.as_deref().map(|id| ("X-Scope-OrgID", id)))
        {
            post = post.header(name, value);
        }
        if let Some(authorization) = self.authorization()? {
            post = post.header("Authorization", authorization);
        }
        Ok(post.send(&request.body[..])?)
    }
}

/// The header has seconds or a date.
fn retry_after(value: &str) -> Option<Duration> {
    value.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        let time = jiff::fmt::rfc2822::parse(value).ok()?.timestamp();
        Some(time.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
    })
}
