//! The images that a server has, by name and by digest.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use tokio::io::AsyncRead;
use towline_embedded::private_folder;

use crate::error::quoted;
use crate::image::{Contents, Image, Naming, Record};
use crate::layer::{Layer, LayerStore};
use crate::name::Name;
use crate::{Access, Error, Progress, Result, blocking, catalog, import, lock, pull};

const IMAGES_MAX: usize = 1024;
/// The image that the sandboxes have built in.
const HOST: &str = "host";

/// Clones share them. A pull or an import that fails or is dropped leaves nothing.
#[derive(Clone)]
pub struct Images(Arc<Shared>);

struct Shared {
    layer_store: Arc<LayerStore>,
    folder: PathBuf,
    images: Mutex<Vec<Image>>,
    /// Held through a change, so that readers of `images` never wait for the disk.
    changing: Mutex<()>,
}

impl Images {
    /// Makes the folder if it is absent, and removes what a killed server left half-made. It blocks.
    pub fn open(folder: &Path) -> Result<Images> {
        let folder = private_folder(folder)?;
        let stored = catalog::read(&folder)?;
        let layer_store = Arc::new(LayerStore::open(&folder, &stored.layers.keys().copied().collect())?);
        let layers = stored
            .layers
            .into_iter()
            .map(|(id, facts)| (id, Arc::new(Layer { facts, folder: layer_store.folder(id) })));
        let layers: HashMap<_, _> = layers.collect();
        let mut images = Vec::new();
        for (record, ids) in stored.images {
            let layers = ids.iter().map(|id| layer_store.add(layers[id].clone(), record.repository.as_ref())).collect();
            images.push(Image { record: record.into(), layers });
        }
        Ok(Images(Arc::new(Shared { layer_store, folder, images: images.into(), changing: Mutex::default() })))
    }

    /// Asks the registry what `reference` stands for now, and fetches the layers that are missing.
    pub async fn pull(
        &self,
        reference: &str,
        access: &Access,
        progress: impl Fn(Progress) + Send + Sync,
    ) -> Result<Image> {
        let name = Name::parse(reference)?;
        let contents = pull::pull(&self.0.layer_store, self.list(), &name, access, &progress).await?;
        self.add(&name, Some(name.repository()), contents).await
    }

    /// Takes a root file system's tar, or a `docker save` or OCI archive. Each may be compressed by gzip or zstd.
    pub async fn import(&self, name: &str, archive: impl AsyncRead + Send + Unpin) -> Result<Image> {
        let name = Name::parse(name)?;
        if name.key() == Name::parse(HOST)?.key()
            || name.reference.digest().is_some()
            || name.text.starts_with("sha256:")
        {
            return Err(Error::Invalid(format!("{:?} is built in, or holds a digest: choose another name", name.text)));
        }
        let contents = import::import(&self.0.layer_store, archive).await?;
        self.add(&name, None, contents).await
    }

    /// In the order of their names.
    pub fn list(&self) -> Vec<Image> {
        lock(&self.0.images).clone()
    }

    /// An imported image comes before a pulled one of the same name. A digest is a name too.
    pub fn find(&self, name: &str) -> Option<Image> {
        let key = Name::parse(name).ok()?.key();
        let named = self.list().into_iter().filter(|image| has_key(image, &key)).max_by_key(Image::is_imported);
        named.or_else(|| self.get(name.trim()))
    }

    pub fn get(&self, digest: &str) -> Option<Image> {
        lock(&self.0.images).iter().find(|image| image.digest() == digest).cloned()
    }

    /// Refuses to remove the last image with one of the digests `in_use`. Layers go when nothing holds them.
    pub async fn remove(&self, name: &str, in_use: &HashSet<String>) -> Result<()> {
        let missing =
            || Error::NotFound(format!("there is no image {:?}: `towline image ls` lists them", quoted(name)));
        self.remove_image(self.find(name).ok_or_else(missing)?, in_use).await
    }

    /// As [`Self::remove`], for one of [`Self::list`].
    pub async fn remove_image(&self, image: Image, in_use: &HashSet<String>) -> Result<()> {
        let is_used = in_use.contains(image.digest());
        self.change(move |images| {
            images.retain(|other| !Arc::ptr_eq(&other.record, &image.record));
            if is_used && !images.iter().any(|other| other.digest() == image.digest()) {
                return Err(Error::InUse(format!("agents use the image {:?}: remove them first", image.name())));
            }
            Ok(())
        })
        .await
    }

    async fn add(&self, name: &Name, repository: Option<String>, contents: Contents) -> Result<Image> {
        let Contents { digest, settings, layers } = contents;
        let key = name.key();
        let name = Some(Naming { text: name.text.clone(), key: key.clone() });
        let created_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let image =
            Image { record: Record { name, repository, digest, created_at, settings }.into(), layers: layers.into() };
        let is_imported = image.is_imported();
        let is_replaced = move |other: &Image| has_key(other, &key) && other.is_imported() == is_imported;
        if let Some(same) = self.list().into_iter().find(|other| is_replaced(other) && other.digest() == image.digest())
        {
            return Ok(same);
        }
        let layer_store = self.0.layer_store.clone();
        blocking(move || layer_store.sync()).await?;
        self.change(move |images| {
            images.retain(|other| other.record.name.is_some() || other.digest() != image.digest());
            let replaced = images.iter().position(is_replaced).map(|at| images.remove(at));
            images.push(image.clone());
            // Agents' roots may still use its layers.
            if let Some(old) = replaced.filter(|old| images.iter().all(|other| other.digest() != old.digest())) {
                images.push(Image { record: Record { name: None, ..(*old.record).clone() }.into(), ..old });
            }
            if images.len() > IMAGES_MAX {
                return Err(Error::Invalid(format!("the server has {IMAGES_MAX} images: remove some first")));
            }
            images.sort_by(|one, other| one.name().cmp(other.name()));
            Ok(image)
        })
        .await
    }

    async fn change<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut Vec<Image>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        blocking(move || {
            let _alone = lock(&shared.changing);
            let mut images = lock(&shared.images).clone();
            let outcome = edit(&mut images)?;
            catalog::write(&shared.folder, &images)?;
            std::mem::swap(&mut *lock(&shared.images), &mut images);
            Ok(outcome)
        })
        .await
    }
}

impl Drop for Shared {
    /// The catalog's layers must outlive the server.
    fn drop(&mut self) {
        lock(&self.images).iter().flat_map(|image| image.layers.iter()).for_each(|layer| layer.folder.keep());
    }
}

fn has_key(image: &Image, key: &str) -> bool {
    image.record.name.as_ref().is_some_and(|name| name.key == key)
}
