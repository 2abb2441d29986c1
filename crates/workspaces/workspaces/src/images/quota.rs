//! Bounds the images that are on a server because an account pulled them.
//!
//! Images are shared, so one counts against the account that fetched it first, and against nobody once the owner has
//! pulled it too. The record is a file in the data folder, since each replica has images of its own.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;
use towline_accounts::Caller;
use towline_refusal::{Result, unavailable};
use towline_settings::{DataFolder, OpenError};
use towline_wire::api::{AccountId, Slug};

use super::Images;

const FILE: &str = "image-pulls.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Pull {
    account: AccountId,
    /// As a container is pinned to it: a digest, or on an engine a reference with a digest.
    image: String,
}

pub(super) struct ImageQuota {
    folder: DataFolder,
    /// Oldest first.
    pulls: Mutex<Vec<Pull>>,
    /// An account pulls one image at a time, so that several cannot pass its limit together.
    turns: Mutex<HashMap<AccountId, Arc<tokio::sync::Mutex<()>>>>,
}

impl ImageQuota {
    pub fn open(folder: &DataFolder) -> std::result::Result<Self, OpenError> {
        let pulls = folder.read(FILE)?.map(|text| serde_json::from_str::<Vec<Pull>>(&text)).transpose();
        let pulls = pulls.map_err(|error| OpenError::Io(folder.path().join(FILE), error.into()))?;
        Ok(Self { folder: folder.clone(), pulls: pulls.unwrap_or_default().into(), turns: Mutex::default() })
    }

    fn change(&self, edit: impl FnOnce(&mut Vec<Pull>)) -> Result<()> {
        let mut pulls = self.pulls.lock();
        let mut changed = pulls.clone();
        edit(&mut changed);
        if changed != *pulls {
            self.folder.write(FILE, &serde_json::to_string(&changed).map_err(unavailable)?).map_err(unavailable)?;
            *pulls = changed;
        }
        Ok(())
    }

    /// Hold it for the whole of a pull.
    pub async fn turn(&self, caller: &Caller) -> Option<OwnedMutexGuard<()>> {
        let turn = caller.grants.as_ref().map(|_| self.turns.lock().entry(caller.id).or_default().clone())?;
        Some(turn.lock_owned().await)
    }

    /// From now on the image counts against nobody, and is never removed to make room.
    fn release(&self, image: &str) -> Result<()> {
        self.change(|pulls| pulls.retain(|pull| pull.image != image))
    }
}

impl Images {
    /// Counts an image that `caller` pulls, if it `is_new` to the server. At the account's limit this removes the
    /// account's oldest image that no agent uses, or refuses.
    pub(super) async fn count_image(&self, caller: &Caller, image: &str, is_new: bool) -> Result<()> {
        let quota = &self.quota;
        let Some(grants) = &caller.grants else { return quota.release(image) };
        if !is_new {
            return Ok(());
        }
        quota.release(image)?;
        let recorded: Vec<_> = quota.pulls.lock().iter().filter(|pull| pull.account == caller.id).cloned().collect();
        let mut held = Vec::new();
        for pull in recorded {
            match self.holds_image(&pull.image).await? {
                true => held.push(pull.image),
                false => quota.release(&pull.image)?,
            }
        }
        let limit = grants.images as usize;
        if held.len() >= limit {
            self.make_room(&held, held.len() + 1 - limit).await?.then_some(()).ok_or_else(|| {
                Slug::TooMany.because(format!(
                    "this account has all the pulled images that it is granted, {limit}: erase the agents that use one, or ask the owner to \
                     remove one or to grant more"
                ))
            })?;
        }
        quota.change(|pulls| pulls.push(Pull { account: caller.id, image: image.into() }))
    }

    pub(super) async fn holds_image(&self, image: &str) -> Result<bool> {
        match self.runtime.engine() {
            None => Ok(self.unpacked.get(image).is_some()),
            Some(engine) => Ok(engine.image(image).await.map_err(unavailable)?.is_some()),
        }
    }

    /// Removes the first `count` of `images` that no agent uses, if there are that many. An engine's images are its own.
    async fn make_room(&self, images: &[String], count: usize) -> Result<bool> {
        let in_use = self.images_in_use().await?;
        let unused: Vec<_> = images.iter().filter(|image| !in_use.contains(*image)).take(count).collect();
        if unused.len() < count || self.runtime.engine().is_some() {
            return Ok(false);
        }
        for digest in unused {
            // Once for each of its names.
            while self.unpacked.get(digest).is_some() {
                self.unpacked.remove(digest, &in_use).await.map_err(unavailable)?;
            }
            self.quota.release(digest)?;
        }
        Ok(true)
    }
}
