//! Reads what a registry says of an image that another engine is to pull.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::budget::Budget;
use crate::manifest::{Configuration, Settings};
use crate::name::Name;
use crate::registry::Registry;
use crate::{Access, Error, Result, lock};

const CACHED_DESCRIPTIONS_MAX: usize = 128;

/// A cache of recent descriptions, oldest first. A digest's description never changes, and reading it again would count as a pull.
static CACHE: Mutex<VecDeque<Description>> = Mutex::new(VecDeque::new());

#[derive(Clone)]
pub struct Description {
    /// `REGISTRY/NAME`.
    pub repository: String,
    pub digest: String,
    /// Its `Entrypoint`, then its `Cmd`.
    pub entrypoint: Vec<String>,
    /// Of its layers, compressed.
    pub bytes: u64,
}

/// It succeeds only if `access` is enough to read the image. No layer is fetched.
pub async fn describe(reference: &str, access: &Access) -> Result<Description> {
    let name = Name::parse(reference)?;
    let registry = Registry::connect(&name, access).await?;
    let cached = registry.current_digest().await?.and_then(|digest| {
        lock(&CACHE).iter().find(|it| it.digest == digest.as_str() && it.repository == name.repository()).cloned()
    });
    let description = match cached {
        Some(description) => description,
        None => remember(read(&registry, &name).await?),
    };
    Budget::new(access.bytes_max).spend(description.bytes)?;
    Ok(description)
}

fn remember(description: Description) -> Description {
    let mut cache = lock(&CACHE);
    if cache.len() == CACHED_DESCRIPTIONS_MAX {
        cache.pop_front();
    }
    cache.push_back(description.clone());
    description
}

async fn read(registry: &Registry, name: &Name) -> Result<Description> {
    let (digest, config, blobs) = registry.manifest().await?;
    if blobs.iter().chain([&config]).any(|blob| blob.urls.iter().flatten().next().is_some()) {
        return Err(Error::Invalid(format!("{} has layers outside its registry: push them there", name.text)));
    }
    let configuration = Configuration::parse(&registry.document(&config).await?, blobs.len())?;
    let Settings { entrypoint, cmd, .. } = configuration.config.unwrap_or_default();
    Ok(Description {
        repository: name.repository(),
        digest: digest.to_string(),
        entrypoint: entrypoint.into_iter().chain(cmd).flatten().collect(),
        bytes: blobs.iter().map(|blob| blob.size).fold(0, u64::saturating_add),
    })
}
