//! The set-up that every HTTP request shares.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server may have to unpack a package before it answers.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// A client for the server at `url`, with the system's certificates and the proxy that the environment names.
///
/// A status of 400 or more is an error, unless a request is configured otherwise.
pub fn agent(url: &str) -> Agent {
    #[allow(deprecated, reason = "the provider with post-quantum key exchange is a large C build")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(provider));
    Agent::config_builder()
        .tls_config(tls.build())
        .proxy(proxy_for(url))
        .user_agent(concat!("emberprof/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(SILENCE_TIMEOUT))
        .timeout_per_write(Some(SILENCE_TIMEOUT))
        .build()
        .new_agent()
}

/// `ureq` takes the first proxy variable that is set, whatever the scheme. Other programs go by the scheme.
fn proxy_for(url: &str) -> Option<Proxy> {
    let setting = |prefix: &str| {
        let name = format!("{prefix}_proxy");
        [name.to_lowercase(), name.to_uppercase()].iter().flat_map(env::var).find(|value| !value.is_empty())
    };
    let named = Proxy::new(&setting(url.split_once("://")?.0).or_else(|| setting("all"))?).ok()?;
    let mut proxy = Proxy::builder(named.protocol()).host(named.host()).port(named.port());
    if let Some(user) = named.username() {
        proxy = proxy.username(user).password(named.password().unwrap_or_default());
    }
    let exceptions = setting("no").unwrap_or_default();
    exceptions.split(',').fold(proxy, |proxy, host| proxy.no_proxy(host.trim())).build().ok()
}
