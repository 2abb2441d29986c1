//! The one file that says which images and layers exist. It is replaced whole, after the layers are on the disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::image::{Image, Record};
use crate::unpack::LayerInfo;
use crate::{Error, Result};

/// Of this file and of the layers' folders together.
const VERSION: u32 = 1;
const FILE: &str = "catalog.json";
const DRAFT: &str = "catalog.draft";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    version: u32,
    /// Each with the folders of its layers, the lowest first.
    pub images: Vec<(Record, Vec<Uuid>)>,
    pub layers: BTreeMap<Uuid, LayerInfo>,
}

pub(crate) fn read(folder: &Path) -> Result<Catalog> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let path = folder.join(FILE);
    let text = match fs::read(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Catalog::default()),
        text => text.map_err(|cause| Error::during(format_args!("read {}", path.display()), cause))?,
    };
    let damaged = |cause: &dyn std::fmt::Display| {
        let path = path.display();
        let folder = folder.display();
        Error::Unavailable(format!(
            "{path} is damaged: {cause}; restore it, or remove {folder} and get the images again"
        ))
    };
    let Versioned { version } = serde_json::from_slice(&text).map_err(|cause| damaged(&cause))?;
    if version != VERSION {
        let path = path.display();
        return Err(Error::Unavailable(format!(
            "{path} has version {version}, and this is {VERSION}: upgrade Towline"
        )));
    }
    let catalog: Catalog = serde_json::from_slice(&text).map_err(|cause| damaged(&cause))?;
    let is_whole = catalog.images.iter().flat_map(|(_, layers)| layers).all(|id| catalog.layers.contains_key(id));
    if is_whole { Ok(catalog) } else { Err(damaged(&"it lacks a layer")) }
}

pub(crate) fn write(folder: &Path, images: &[Image]) -> Result<()> {
    let entry = |image: &Image| ((*image.record).clone(), image.layers.iter().map(|layer| layer.folder.id).collect());
    let layers =
        images.iter().flat_map(|image| image.layers.iter()).map(|layer| (layer.folder.id, layer.facts.clone()));
    let catalog = Catalog { version: VERSION, images: images.iter().map(entry).collect(), layers: layers.collect() };
    let write = || -> io::Result<()> {
        let mut draft = File::create(folder.join(DRAFT))?;
        draft.write_all(&serde_json::to_vec(&catalog)?)?;
        draft.sync_all()?;
        fs::rename(folder.join(DRAFT), folder.join(FILE))?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|cause| Error::during("write the catalog of images", cause))
}
