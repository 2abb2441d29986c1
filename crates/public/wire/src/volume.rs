//! The responses of the volume endpoints, in postcard.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::payload::{split, tagged_json, tagged_postcard, unknown_tag, whole_postcard};
use crate::{DecodeError, Failure};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub name: String,
    pub bytes: u64,
    /// In Unix seconds.
    pub created: u64,
}

/// The response of a list (of [`Volume`]s) or of the capacity (a `u64`).
#[derive(Debug, Clone, PartialEq)]
pub struct Reported<T>(pub Result<T, Failure>);

impl<T: Serialize + DeserializeOwned> Reported<T> {
    pub fn encode(&self) -> Bytes {
        match &self.0 {
            Ok(value) => tagged_postcard(0, value),
            Err(failure) => tagged_json(1, failure),
        }
    }

    pub fn decode(payload: &[u8]) -> Result<Self, DecodeError> {
        match split(payload)? {
            (0, body) => Ok(Self(Ok(whole_postcard(body)?))),
            (1, body) => Ok(Self(Err(Failure::decode(body)?))),
            (tag, _) => Err(unknown_tag(tag)),
        }
    }
}
