//! The download of one blob, which resumes where it was cut and checks the digest at its end.

use bytes::Bytes;
use reqwest::header::{CONTENT_RANGE, HeaderMap, HeaderValue, RANGE};
use reqwest::{Method, Response};
use sha2::{Digest as _, Sha256};

use crate::digest::Digest;
use crate::manifest::Descriptor;
use crate::retry::{Attempt, Backoff, Failure};
use crate::session::Session;
use crate::{Error, Result};

pub(crate) struct Download<'a> {
    session: &'a Session,
    blob: &'a Descriptor,
    /// The open response, and the offset in the blob of its next byte.
    response: Option<(Response, u64)>,
    /// How many bytes the caller has been given.
    done: u64,
    hash: Sha256,
}

impl<'a> Download<'a> {
    pub fn new(session: &'a Session, blob: &'a Descriptor) -> Self {
        Self { session, blob, response: None, done: 0, hash: Sha256::new() }
    }

    /// `None` once the blob has arrived whole, with the right digest.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let mut backoff = Backoff::default();
        let piece = loop {
            match self.read().await {
                Ok(piece) => break piece,
                Err(failure) => backoff.wait(failure).await?,
            }
        };
        let Descriptor { digest, size, .. } = self.blob;
        let invalid = |fault| Err(Error::Invalid(self.session.explain(&format!("{digest} {fault}"))));
        let Some(piece) = piece else {
            let matches = Digest::finish(self.hash.clone()) == *digest;
            return if matches {
                Ok(None)
            } else {
                invalid("does not match its digest: it is damaged, so push it again")
            };
        };
        self.done += piece.len() as u64;
        self.hash.update(&piece);
        if self.done > *size { invalid("is longer than its manifest says") } else { Ok(Some(piece)) }
    }

    /// The bytes that follow `done`. After a failure no response is open.
    async fn read(&mut self) -> Attempt<Option<Bytes>> {
        let (mut response, mut offset) = match self.response.take() {
            Some(open) => open,
            None if self.done == self.blob.size => return Ok(None),
            None => self.open().await?,
        };
        while let Some(piece) = response.chunk().await.map_err(|fault| self.session.broken(fault))? {
            let repeated = self.done - offset;
            offset += piece.len() as u64;
            if offset > self.done {
                self.response = Some((response, offset));
                return Ok(Some(piece.slice(repeated as usize..)));
            }
        }
        if self.done < self.blob.size {
            return Err(Failure::transient(
                self.session.explain(&format!("{} did not arrive whole", self.blob.digest)),
            ));
        }
        Ok(None)
    }

    async fn open(&self) -> Attempt<(Response, u64)> {
        let mut headers = HeaderMap::new();
        if self.done > 0 {
            headers.extend(HeaderValue::try_from(format!("bytes={}-", self.done)).map(|range| (RANGE, range)));
        }
        let response = self.session.request(Method::GET, &format!("blobs/{}", self.blob.digest), &headers).await?;
        // A registry need not serve ranges, and then starts again from the first byte.
        let resumed = format!("bytes {}-", self.done);
        let is_resumed =
            response.headers().get(CONTENT_RANGE).is_some_and(|it| it.as_bytes().starts_with(resumed.as_bytes()));
        Ok((response, if is_resumed { self.done } else { 0 }))
    }
}
