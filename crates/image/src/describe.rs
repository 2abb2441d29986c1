//! Reads what a registry says of an image that another engine is to pull.

use crate::budget::Budget;
use crate::manifest::{Configuration, Settings};
use crate::name::Name;
use crate::registry::Registry;
use crate::{Access, Error, Result};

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
    let (digest, config, blobs) = registry.manifest().await?;
    if blobs.iter().chain([&config]).any(|blob| blob.urls.iter().flatten().next().is_some()) {
        return Err(Error::Invalid(format!("{} has layers outside its registry: push them there", name.text)));
    }
    let configuration = Configuration::parse(&registry.document(&config).await?, blobs.len())?;
    let Settings { entrypoint, cmd, .. } = configuration.config.unwrap_or_default();
    let budget = Budget::new(access.bytes_max);
    blobs.iter().try_for_each(|blob| budget.spend(blob.size))?;
    Ok(Description {
        repository: name.repository(),
        digest: digest.to_string(),
        entrypoint: entrypoint.into_iter().chain(cmd).flatten().collect(),
        bytes: blobs.iter().map(|blob| blob.size).sum(),
    })
}
