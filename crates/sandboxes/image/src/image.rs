//! One image, ready for use.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use towline_runtime::ImageRoot;

use crate::digest::Digest;
use crate::layer::Layer;
use crate::manifest::Settings;

/// Its layers stay on the disk while a clone of it is held, even if it is removed.
#[derive(Clone)]
pub struct Image {
    pub(crate) record: Arc<Record>,
    /// The lowest first.
    pub(crate) layers: Arc<[Arc<Layer>]>,
}

/// It is stored, so a change of shape needs a new version of the catalog.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    /// `None` once the name has passed to another image.
    pub name: Option<Naming>,
    /// Where it was pulled from. `None` if it was imported.
    pub repository: Option<String>,
    pub digest: Digest,
    pub created_at: u64,
    pub settings: Settings,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Naming {
    pub text: String,
    pub key: String,
}

/// What a pull or an import brings.
pub(crate) struct Contents {
    pub digest: Digest,
    pub settings: Settings,
    /// The lowest first.
    pub layers: Vec<Arc<Layer>>,
}

impl Image {
    /// What it was pulled or imported as. Once that name has passed to another image, this is its digest.
    pub fn name(&self) -> &str {
        self.record.name.as_ref().map_or(self.digest(), |name| &name.text)
    }

    pub fn digest(&self) -> &str {
        self.record.digest.as_str()
    }

    /// Of its layers, unpacked. Other images may share them.
    pub fn bytes(&self) -> u64 {
        self.distinct_layers().map(|layer| layer.facts.bytes).sum()
    }

    /// When it was pulled or imported, in epoch milliseconds.
    pub fn created_at(&self) -> u64 {
        self.record.created_at
    }

    /// False once it has lost its name.
    pub fn is_imported(&self) -> bool {
        self.record.repository.is_none() && self.record.name.is_some()
    }

    /// Its `Entrypoint`, then its `Cmd`.
    pub fn entrypoint(&self) -> Vec<String> {
        let Settings { entrypoint, cmd, .. } = &self.record.settings;
        entrypoint.iter().chain(cmd).flatten().cloned().collect()
    }

    /// Its layers exist for as long as this image is held.
    pub fn root(&self) -> ImageRoot {
        let Settings { env, working_dir, .. } = &self.record.settings;
        let visible = self.distinct_layers().position(|layer| layer.facts.is_opaque).map_or(usize::MAX, |at| at + 1);
        let env = env.iter().flatten().filter(|entry| !entry.contains('\0')).filter_map(|entry| entry.split_once('='));
        ImageRoot {
            layers: self.distinct_layers().take(visible).map(|layer| layer.files()).collect(),
            env: env.filter(|(name, _)| !name.is_empty()).map(|(name, value)| (name.into(), value.into())).collect(),
            working_folder: working_dir.as_ref().filter(|path| !path.is_empty()).map(|path| Path::new("/").join(path)),
        }
    }

    /// The topmost first. A layer that comes again higher up adds nothing below, and overlayfs would refuse it.
    fn distinct_layers(&self) -> impl Iterator<Item = &Arc<Layer>> {
        let mut seen = HashSet::new();
        self.layers.iter().rev().filter(move |layer| seen.insert(&layer.facts.diff_id))
    }
}
