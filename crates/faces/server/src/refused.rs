//! A refusal as an HTTP response.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use towline_wire::api::Refusal;

pub(crate) struct Refused(pub Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.error.status()).expect("every slug has a valid status");
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let wait = self.0.retry_after.map(|seconds| [(header::RETRY_AFTER, seconds.to_string())]);
        (status, challenge, wait, Json(self.0)).into_response()
    }
}
