//! The files that come with messages, and the pictures that tools show a model. They are in the content store, for as long
//! as any agent's conversation has them.

mod picture;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use towline_accounts::Caller;
use towline_model::Picture;
use towline_refusal::{Result, invalid, unavailable};
use towline_settings::Reserve;
use towline_store::{Store, now_millis};
use towline_versions::Versions;
use towline_wire::api::{
    AccountId, AgentId, Attachment, AttachmentId, MESSAGE_UNITS_MAX, Scaled, Slug, check_attachment_count,
};
use uuid::Uuid;

/// How long an upload is kept for a message to name it, and how many such an account may have.
const UNSENT_TIME_MAX: Duration = Duration::from_secs(24 * 3600);
const UNSENT_MAX: u64 = 200;

/// Of one account at once, since each is held in memory. A further one waits.
const UPLOADS_MAX: usize = 4;

/// The longest that a file system takes.
const NAME_BYTES_MAX: usize = 255;

/// Bounds the memory that pictures take while they are scaled.
static SCALING: Semaphore = Semaphore::const_new(2);

const ORIGINAL: &str = "original";
const SCALED: &str = "scaled";

fn workspace(id: impl std::fmt::Display) -> String {
    format!("attachment-{id}")
}

async fn scale(name: &str, bytes: Bytes) -> Result<(Scaled, Bytes)> {
    let turn = SCALING.acquire().await;
    let scaled =
        tokio::task::spawn_blocking(move || (picture::scale(&bytes), drop(turn)).0).await.map_err(unavailable)?;
    let unreadable = |error| match error {
        image::ImageError::Limits(_) => invalid(format!("the picture {name} has too many pixels: scale it down")),
        _ => invalid(format!("the picture {name} cannot be read ({error}): save it again as PNG or JPEG")),
    };
    scaled.map(|(scaled, bytes)| (scaled, bytes.into())).map_err(unreadable)
}

pub struct Attachments {
    pub(crate) store: Store,
    pub(crate) versions: Versions,
    pub(crate) reserve: Arc<Reserve>,
    pub(crate) uploads: Mutex<HashMap<AccountId, Arc<Semaphore>>>,
}

impl Attachments {
    /// Hold it while the upload is read.
    pub async fn place_for_upload(&self, caller: &Caller) -> OwnedSemaphorePermit {
        let places = self.uploads.lock().entry(caller.id).or_insert_with(|| Semaphore::new(UPLOADS_MAX).into()).clone();
        places.acquire_owned().await.expect("it is never closed")
    }

    pub async fn upload(&self, caller: &Caller, name: &str, bytes: Bytes) -> Result<Attachment> {
        let name = name.trim();
        if matches!(name, "" | "." | "..")
            || name.len() > NAME_BYTES_MAX
            || name.contains(|it: char| it == '/' || it.is_control())
        {
            return Err(invalid(format!(
                "`name` must be a file's name of at most {NAME_BYTES_MAX} bytes, with no folder"
            )));
        }
        self.remove_unused().await;
        if self.store.unused_attachment_count(caller.id).await? >= UNSENT_MAX {
            return Err(Slug::TooMany.because(format!(
                "{UNSENT_MAX} attachments have been uploaded and not sent: send them, or wait a day for them to expire"
            )));
        }
        let scaled = if picture::media_type(&bytes).is_some() { Some(scale(name, bytes.clone()).await?) } else { None };
        self.keep(caller.id, name, &bytes, scaled, None).await
    }

    async fn keep(
        &self,
        account: AccountId,
        name: &str,
        bytes: &[u8],
        scaled: Option<(Scaled, Bytes)>,
        used_by: Option<AgentId>,
    ) -> Result<Attachment> {
        self.reserve.check_disk()?;
        let id = AttachmentId(Uuid::new_v4());
        // A byte order mark may say that it is UTF-16.
        let is_text = || matches!(encoding_rs::UTF_8.decode(bytes), (text, _, false) if !text.contains('\0'));
        let media_type = picture::media_type(bytes)
            .unwrap_or_else(|| if is_text() { "text/plain" } else { "application/octet-stream" });
        let (scaled, scaled_bytes) = scaled.unzip();
        let files: Vec<_> =
            [(ORIGINAL, bytes)].into_iter().chain(scaled_bytes.as_deref().map(|it| (SCALED, it))).collect();
        let attachment = Attachment {
            id,
            filename: name.into(),
            media_type: media_type.into(),
            url: format!("/api/attachments/{id}"),
            bytes: bytes.len() as u64,
            scaled,
        };
        self.store.begin_attachment(account, id, now_millis() + UNSENT_TIME_MAX.as_millis() as u64).await?;
        self.versions.keep_files(account, &workspace(id), &files).await?;
        self.store.finish_attachment(&attachment, used_by).await?;
        Ok(attachment)
    }

    /// Another account's attachment, and a malformed id, answer as an unknown one does.
    pub async fn download(&self, caller: &Caller, id: &str) -> Result<(Attachment, Bytes)> {
        let unknown = || Slug::NotFound.because("there is no such attachment");
        let attachment =
            self.store.attachment(caller.id, id.parse().map_err(|_| unknown())?).await?.ok_or_else(unknown)?;
        let bytes = self.versions.read_kept_file(caller.id, &workspace(attachment.id), ORIGINAL).await?;
        Ok((attachment, bytes.into()))
    }

    /// Those that a message to this model names.
    pub(crate) async fn for_message(
        &self,
        caller: &Caller,
        model: Option<&str>,
        ids: &[AttachmentId],
    ) -> Result<Vec<Attachment>> {
        check_attachment_count(ids.len())?;
        if model == Some("shell") && !ids.is_empty() {
            return Err(invalid(format!(
                "the model `shell` takes no attachment, and no text of over {MESSAGE_UNITS_MAX} characters: \
                 copy a file in with `towline cp`"
            )));
        }
        let mut found = Vec::new();
        for id in ids {
            let unknown = || invalid(format!("there is no attachment {id}: upload the file again"));
            found.push(self.store.attachment(caller.id, *id).await?.ok_or_else(unknown)?);
        }
        Ok(found)
    }

    /// What fails now is tried again by the next call.
    pub(crate) async fn remove_unused(&self) {
        let removing = async {
            for id in self.store.retire_attachments(now_millis()).await? {
                self.versions.remove(None, &workspace(id)).await?;
                self.store.forget_attachment(id).await?;
            }
            Ok::<_, towline_versions::Error>(())
        };
        if let Err(error) = removing.await {
            tracing::warn!("unused attachments cannot be removed yet: {error}");
        }
    }
}

/// The attachments as one sandbox's harness reaches them.
pub(crate) struct Attached {
    pub attachments: Arc<Attachments>,
    pub account: AccountId,
    /// `None` for a container that ends with its scope, whose conversation is only in memory.
    pub agent: Option<AgentId>,
}

impl Attached {
    async fn read_file(&self, id: &str, name: &str) -> std::result::Result<Bytes, String> {
        let read = self.attachments.versions.read_kept_file(self.account, &workspace(id), name).await;
        read.map(Bytes::from).map_err(|error| error.to_string())
    }
}

#[async_trait]
impl towline_harness::Attachments for Attached {
    async fn keep_picture(&self, name: &str, bytes: Bytes) -> std::result::Result<Picture, String> {
        let (scaled, data) = scale(name, bytes).await.map_err(|refusal| refusal.message)?;
        let mut id = String::new();
        if self.agent.is_some() {
            let kept =
                self.attachments.keep(self.account, "picture", &data, Some((scaled.clone(), data.clone())), self.agent);
            id = kept.await.map_err(|refusal| refusal.message)?.id.to_string();
        }
        Ok(Picture { id, media_type: scaled.media_type, width: scaled.width, height: scaled.height, data })
    }

    async fn read_scaled(&self, id: &str) -> std::result::Result<Bytes, String> {
        self.read_file(id, SCALED).await
    }

    async fn read(&self, id: &str) -> std::result::Result<Bytes, String> {
        self.read_file(id, ORIGINAL).await
    }
}
