//! The probe: asking the downstream which cases have already had their effect.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Method, Request, StatusCode};
use serde::{Deserialize, Serialize};

use super::answer::Reply;
use super::{Delivery, Endpoint};
use crate::model::business::Values;
use crate::model::{CaseId, format};

pub const MOST_IN_A_CALL: usize = 500;

#[derive(Debug, Serialize)]
pub struct Question {
    id: CaseId,
    idempotency_key: String,
    business: Values,
}

impl Question {
    pub fn new(delivery: Delivery<'_>, business: Values) -> Self {
        let mut key = Vec::new();
        delivery.write_idempotency_key(&mut key);
        Self { id: delivery.id(), idempotency_key: String::from_utf8_lossy(&key).into(), business }
    }
}

pub fn request(endpoint: &Endpoint, cases: &[Question]) -> Request<Bytes> {
    let mut request = endpoint.request(Method::POST, format::encode(&serde_json::json!({"cases": cases})), 1);
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    request
}

/// Any other answer is an error, and never "none of them".
pub fn achieved(reply: &Reply) -> Result<Vec<CaseId>, String> {
    #[derive(Deserialize)]
    struct Answer {
        achieved: Vec<CaseId>,
    }
    match serde_json::from_slice(&reply.body) {
        Ok(Answer { achieved }) if reply.status == StatusCode::OK => Ok(achieved),
        _ => Err(format!("it answered {}, and not 200 with a list named `achieved`", reply.status.as_u16())),
    }
}
