//! Stands in for the S3 bucket in a build without the feature `s3`.

use std::ops::Range;

use bytes::Bytes;
use uuid::Uuid;

use crate::{Error, Result};

pub(super) enum Bucket {}

impl Bucket {
    pub async fn open(_url: &str, _folder: &str, _variables: &[(String, String)]) -> Result<Self> {
        Err(Error::Setting(
            "TOWLINE_CONTENT_URL is set, but this build cannot use S3: install Towline with `--features s3`".into(),
        ))
    }

    pub fn url(&self, _: Uuid) -> String {
        match *self {}
    }

    pub async fn put(&self, _: Uuid, _: Vec<u8>) -> Result<()> {
        match *self {}
    }

    pub async fn get(&self, _: Uuid, _: Range<u32>) -> Result<Option<Bytes>> {
        match *self {}
    }

    pub async fn delete(&self, _: Uuid) -> Result<()> {
        match *self {}
    }

    pub async fn list(&self) -> Result<Vec<Uuid>> {
        match *self {}
    }
}
