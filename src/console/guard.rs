//! What keeps other sites, and other names for this address, from using a visitor's browser.

use std::num::NonZeroU32;

use anyhow::{Result, bail};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::Response;
use governor::{DefaultKeyedRateLimiter, Quota};

use super::Turned;
use crate::model::Name;
use crate::topology::{Topology, is_loopback};

const REQUESTS_A_SECOND: NonZeroU32 = NonZeroU32::new(50).expect("it is not 0");
const BURST: NonZeroU32 = NonZeroU32::new(300).expect("it is not 0");
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub(super) struct Guard {
    hosts: Vec<String>,
    /// By operator. All who are not signed in share one, so they cannot crowd out those who are.
    rates: DefaultKeyedRateLimiter<Option<Name>>,
}

impl Guard {
    pub fn new(topology: &Topology) -> Self {
        let rates = DefaultKeyedRateLimiter::keyed(Quota::per_second(REQUESTS_A_SECOND).allow_burst(BURST));
        Self { hosts: topology.console.hosts.clone(), rates }
    }

    pub fn check(&self, request: &Parts) -> Result<()> {
        let header = |name| request.headers.get(name).map(|it| it.to_str().unwrap_or_default().to_lowercase());
        let host = header("host").unwrap_or_default();
        let is_ours = |it: Authority| is_loopback(it.host()) || self.hosts.iter().any(|known| known == it.host());
        if !host.parse().is_ok_and(is_ours) {
            bail!(Turned(
                StatusCode::MISDIRECTED_REQUEST,
                "the console is not known by this name; add it to `console.hosts`".into()
            ));
        }
        let is_other_origin = header("origin").is_some_and(|it| it.split_once("://").is_none_or(|(_, it)| it != host));
        let is_other_site = header("sec-fetch-site").is_some_and(|it| it != "same-origin" && it != "none");
        // A link from an alert or a chat may open a page. No page changes or discloses anything by being opened.
        let is_a_link = request.method == Method::GET && header("sec-fetch-dest").is_some_and(|it| it == "document");
        if is_other_origin || is_other_site && !is_a_link {
            bail!(Turned(StatusCode::FORBIDDEN, "this request comes from another site".into()));
        }
        Ok(())
    }

    pub fn pace(&self, who: Option<&Name>) -> Result<()> {
        let too_many = |_| {
            Turned(
                StatusCode::TOO_MANY_REQUESTS,
                format!("the limit is {REQUESTS_A_SECOND} requests a second; slow down"),
            )
        };
        Ok(self.rates.check_key(&who.cloned()).map_err(too_many)?)
    }
}

pub(super) async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
