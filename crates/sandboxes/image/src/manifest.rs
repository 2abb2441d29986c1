//! The parts of the OCI image format that are used. Docker's format has the same members.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::quoted;
use crate::{Error, Result};

/// For an index, a manifest or a configuration. Registries take no larger manifest.
pub(crate) const DOCUMENT_BYTES_MAX: u64 = 4 << 20;
/// Indexes that lead to further indexes.
pub(crate) const INDEX_DEPTH_MAX: usize = 4;
/// Docker builds no more.
const LAYERS_MAX: usize = 128;
/// For the variables and the command together, which have to fit into an `exec`.
const SETTINGS_BYTES_MAX: usize = 128 << 10;
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum Document {
    Index { manifests: Vec<Descriptor> },
    Manifest { config: Descriptor, layers: Vec<Descriptor> },
}

#[derive(Deserialize)]
pub(crate) struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    /// Other places to fetch it from. Towline never does, but an engine would.
    pub urls: Option<Vec<String>>,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
    variant: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    pub config: Option<Settings>,
    pub rootfs: RootFs,
}

#[derive(Deserialize)]
pub(crate) struct RootFs {
    /// Of each layer's tar, uncompressed, the lowest first.
    pub diff_ids: Vec<Digest>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Settings {
    pub env: Option<Vec<String>>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub working_dir: Option<String>,
}

impl Platform {
    fn is_ours(&self) -> bool {
        matches!(self.os.as_str(), "linux" | "") && matches!(self.architecture.as_str(), ARCHITECTURE | "")
    }

    fn name(&self) -> String {
        format!("{}/{}", self.os, self.architecture)
    }
}

pub(crate) fn parse<T: DeserializeOwned>(what: &str, text: &[u8]) -> Result<T> {
    if text.len() as u64 > DOCUMENT_BYTES_MAX {
        return Err(Error::Invalid(format!("the image's {what} is over {DOCUMENT_BYTES_MAX} bytes")));
    }
    serde_json::from_slice(text).map_err(|cause| {
        Error::Invalid(format!(
            "the {what} is not that of an OCI or Docker image with SHA-256 digests: {}",
            quoted(cause)
        ))
    })
}

/// The entry of an index that runs on this machine. Of several variants, it takes the one that asks least.
pub(crate) fn choose(manifests: &[Descriptor]) -> Result<&Digest> {
    let fitting = manifests.iter().filter(|entry| entry.platform.as_ref().is_none_or(Platform::is_ours));
    let chosen =
        fitting.min_by_key(|entry| (entry.platform.is_none(), entry.platform.as_ref().map(|its| &its.variant)));
    chosen.map(|entry| &entry.digest).ok_or_else(|| foreign(manifests.iter().flat_map(|entry| &entry.platform)))
}

/// Whether an index has entries that no platform tells apart.
pub(crate) fn lists_several_images(manifests: &[Descriptor]) -> bool {
    let mut digests = manifests.iter().filter(|entry| entry.platform.is_none()).map(|entry| &entry.digest);
    digests.next().is_some_and(|first| digests.any(|other| other != first))
}

pub(crate) fn too_deep() -> Error {
    Error::Invalid(format!("the image's indexes are nested more than {INDEX_DEPTH_MAX} deep"))
}

fn foreign<'a>(platforms: impl IntoIterator<Item = &'a Platform>) -> Error {
    let names = Vec::from_iter(platforms.into_iter().map(Platform::name).collect::<BTreeSet<_>>());
    let names = quoted(names.join(", "));
    Error::Invalid(format!("the image is for [{names}]: use one that is built for linux/{ARCHITECTURE}"))
}

impl Configuration {
    /// `layers` is how many the manifest lists.
    pub fn parse(text: &[u8], layers: usize) -> Result<Configuration> {
        let configuration: Configuration = parse("configuration", text)?;
        if !configuration.platform.is_ours() {
            return Err(foreign([&configuration.platform]));
        }
        if !(1..=LAYERS_MAX).contains(&layers) || configuration.rootfs.diff_ids.len() != layers {
            return Err(Error::Invalid(format!(
                "an image needs 1 to {LAYERS_MAX} layers, and its manifest and configuration must agree on them"
            )));
        }
        if serde_json::to_vec(&configuration.config).is_ok_and(|text| text.len() > SETTINGS_BYTES_MAX) {
            return Err(Error::Invalid(format!(
                "the image's variables and command are over {SETTINGS_BYTES_MAX} bytes"
            )));
        }
        Ok(configuration)
    }
}
