//! The shapes that payloads share: a tag and a body, JSON objects, and success or `ERR`.

use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{DecodeError, Failure};

pub(crate) fn tagged(tag: u8, body: &[u8]) -> Bytes {
    [&[tag], body].concat().into()
}

pub(crate) fn tagged_json(tag: u8, body: &impl Serialize) -> Bytes {
    let mut bytes = vec![tag];
    serde_json::to_writer(&mut bytes, body).expect("payloads have string keys");
    bytes.into()
}

pub(crate) fn tagged_postcard(tag: u8, body: &impl Serialize) -> Bytes {
    postcard::to_extend(body, vec![tag]).expect("payloads have only sized parts").into()
}

pub(crate) fn whole_postcard<T: DeserializeOwned>(body: &[u8]) -> Result<T, DecodeError> {
    match postcard::take_from_bytes(body).map_err(DecodeError::new)? {
        (value, []) => Ok(value),
        _ => Err(DecodeError::new("bytes follow the value")),
    }
}

pub(crate) fn split(payload: &[u8]) -> Result<(u8, &[u8]), DecodeError> {
    payload.split_first().map(|(tag, body)| (*tag, body)).ok_or_else(|| DecodeError::new("the payload is empty"))
}

pub(crate) fn unknown_tag(tag: u8) -> DecodeError {
    DecodeError::new(format!("unknown tag {tag}"))
}

/// Serde would also fill a struct from an array.
pub(crate) fn json_object<T: DeserializeOwned>(body: &[u8]) -> Result<T, DecodeError> {
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(DecodeError::new("expected a JSON object"));
    }
    serde_json::from_slice(body).map_err(DecodeError::new)
}

pub(crate) fn number(body: &[u8]) -> Result<u32, DecodeError> {
    body.try_into().map(u32::from_be_bytes).map_err(|_| DecodeError::new("expected four bytes"))
}

/// The commonest response: `00` and bytes, or `01` and an `ERR`.
#[derive(Debug, Clone, PartialEq)]
pub struct Answer(pub Result<Bytes, Failure>);

impl Answer {
    pub fn encode(&self) -> Bytes {
        match &self.0 {
            Ok(body) => tagged(0, body),
            Err(failure) => tagged_json(1, failure),
        }
    }

    pub fn decode(mut payload: Bytes) -> Result<Self, DecodeError> {
        match split(&payload)? {
            (0, _) => {
                payload.advance(1);
                Ok(Self(Ok(payload)))
            }
            (1, body) => Ok(Self(Err(Failure::decode(body)?))),
            (tag, _) => Err(unknown_tag(tag)),
        }
    }
}

/// Whether a dequeue withdrew anything, a volume had the capacity to be made, or one was not mounted and so deleted.
#[derive(Debug, Clone, PartialEq)]
pub struct Done(pub Result<bool, Failure>);

impl Done {
    pub fn encode(&self) -> Bytes {
        match &self.0 {
            Ok(true) => tagged(0, &[]),
            Ok(false) => tagged(1, &[]),
            Err(failure) => tagged_json(2, failure),
        }
    }

    pub fn decode(payload: &[u8]) -> Result<Self, DecodeError> {
        Ok(Self(match split(payload)? {
            (0, _) => Ok(true),
            (1, _) => Ok(false),
            (2, body) => Err(Failure::decode(body)?),
            (tag, _) => return Err(unknown_tag(tag)),
        }))
    }
}
