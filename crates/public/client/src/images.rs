//! The routes under `/api/images`.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::Method;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use towline_wire::api::{ImageAnswer, ImageInfo, ImageList, Pull, PullEvent};

use crate::client::ANSWER_WAIT_MAX;
use crate::{Client, Error, Result};

/// The server sends a line every 15 s, so a pull that is silent for this long is dead.
const SILENCE_MAX: Duration = Duration::from_secs(50);
const LINE_BYTES_MAX: usize = 1 << 20;

impl Client {
    /// Those that this account may name.
    pub async fn images(&self) -> Result<Vec<ImageInfo>> {
        self.fetch(self.request(Method::GET, "/api/images")).await.map(|list: ImageList| list.images)
    }

    /// `progress` hears a layer's digest, how many of its bytes have come, and of how many. Dropping this ends the pull.
    pub async fn pull_image(&self, reference: &str, mut progress: impl FnMut(&str, u64, u64)) -> Result<ImageInfo> {
        let request = self.request(Method::POST, "/api/images/pull").json(&Pull { reference: reference.into() });
        let response = timeout(ANSWER_WAIT_MAX, self.open(request)).await.map_err(Error::lost)??;
        let body = StreamReader::new(response.bytes_stream().map_err(io::Error::other));
        let mut lines = FramedRead::new(body, LinesCodec::new_with_max_length(LINE_BYTES_MAX));
        while let Some(line) = timeout(SILENCE_MAX, lines.next()).await.map_err(Error::lost)? {
            // Empty lines, and events of a later release, are passed over.
            match serde_json::from_str(&line.map_err(Error::lost)?) {
                Ok(PullEvent::Layer { digest, done, total }) => progress(&digest, done, total),
                Ok(PullEvent::Done { image }) => return Ok(image),
                Ok(PullEvent::Refused(refusal)) => return Err(refusal.into()),
                _ => {}
            }
        }
        Err(Error::Disconnected("the pull broke off".into()))
    }

    /// Succeeds if the image can be pulled with no login. Nothing is pulled.
    pub async fn check_public_image(&self, reference: &str) -> Result<()> {
        self.perform(self.request(Method::GET, "/api/images/public").query(&[("name", reference)])).await
    }

    /// `archive` is a tar of a root file system, or a `docker save` or OCI archive. For the owner only.
    pub async fn import_image(
        &self,
        name: &str,
        archive: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<ImageInfo> {
        let request = self.request(Method::PUT, "/api/images").query(&[("name", name)]);
        Self::read(self.send_tar(request, archive).await?).await.map(|answer: ImageAnswer| answer.image)
    }

    /// Refused while an agent uses it. For the owner only.
    pub async fn remove_image(&self, name: &str) -> Result<()> {
        self.perform(self.request(Method::DELETE, "/api/images").query(&[("name", name)])).await
    }
}
