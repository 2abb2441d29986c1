//! Reads an image from an archive. Which kind it is shows only at its end, so it goes to a scratch file first.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use tokio::io::AsyncRead;
use tokio_util::sync::CancellationToken;

use crate::budget::Budget;
use crate::digest::Digest;
use crate::error::quoted;
use crate::image::Contents;
use crate::layer::{Layer, LayerStore};
use crate::manifest::{self, Configuration, DOCUMENT_BYTES_MAX, Document, INDEX_DEPTH_MAX, Settings};
use crate::stream::{BUFFER_BYTES, Cancellable, consume, decompressed};
use crate::{Error, Result, blocking};

/// For the archive once it is decompressed, and again for what it unpacks to.
const IMPORT_BYTES_MAX: u64 = 200 << 30;
/// An archive with more entries is a root file system.
const MEMBERS_MAX: usize = 16384;

struct Archive {
    file: File,
    /// The offset and the size of each file.
    members: HashMap<PathBuf, (u64, u64)>,
    cancelled: CancellationToken,
}

/// An entry of the `manifest.json` that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    layers: Vec<PathBuf>,
}

pub(crate) async fn import(layer_store: &Arc<LayerStore>, upload: impl AsyncRead + Unpin) -> Result<Contents> {
    let layer_store = layer_store.clone();
    let file = layer_store.scratch_file()?;
    let cancelled = CancellationToken::new();
    let _cancel_on_drop = cancelled.clone().drop_guard();
    let file = consume(upload, move |upload| spool(upload, file)).await?;
    blocking(move || {
        let members = members(&file).map_err(|cause| {
            let remedy = "give a root file system's tar, or a `docker save` or OCI archive";
            Error::Invalid(format!("the file is not a whole tar ({}): {remedy}", quoted(cause)))
        })?;
        Archive { file, members, cancelled }.contents(&layer_store)
    })
    .await
}

fn spool(upload: impl Read, mut file: File) -> Result<File> {
    let mut tar = decompressed(upload)?;
    let budget = Budget::new(IMPORT_BYTES_MAX);
    let mut piece = Vec::new();
    loop {
        piece.clear();
        match tar.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut piece) {
            Ok(0) => return Ok(file),
            Ok(count) => budget.spend_on_file(&file, count as u64)?,
            Err(cause) => return Err(Error::during("decompress the archive", cause)),
        };
        file.write_all(&piece).map_err(|cause| Error::during("store the archive", cause))?;
    }
}

fn members(mut file: &File) -> io::Result<HashMap<PathBuf, (u64, u64)>> {
    file.rewind()?;
    let mut members = HashMap::new();
    let mut links = Vec::new();
    for entry in tar::Archive::new(file).entries_with_seek()?.take(MEMBERS_MAX) {
        let entry = entry?;
        let path = plain(&entry.path()?);
        match entry.link_name()? {
            // `docker save` stores a layer once, and links to it where it comes again.
            Some(target) if entry.header().entry_type().is_symlink() => {
                links.push((plain(&path.with_file_name(target.as_os_str())), path))
            }
            Some(target) => links.push((plain(&target), path)),
            None => drop(members.insert(path, (entry.raw_file_position(), entry.size()))),
        }
    }
    for (target, path) in links {
        members.extend(members.get(&target).map(|&place| (path, place)));
    }
    if members.is_empty() { Err(io::Error::other("it holds no files")) } else { Ok(members) }
}

fn plain(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |path, part| match part {
        Component::Normal(name) => path.join(name),
        Component::ParentDir => path.parent().map(Path::to_owned).unwrap_or_default(),
        _ => path,
    })
}

fn blob(digest: &Digest) -> PathBuf {
    Path::new("blobs/sha256").join(digest.hex())
}

impl Archive {
    fn contents(&self, layer_store: &LayerStore) -> Result<Contents> {
        let budget = Budget::new(IMPORT_BYTES_MAX);
        let Some(Saved { config, layers }) = self.image()? else {
            let layer = layer_store.unpack(self.read(0, u64::MAX)?, None, &budget)?;
            let digest = layer.facts.diff_id.clone();
            let layers = vec![layer_store.add(layer.into(), None)];
            return Ok(Contents { digest, settings: Settings::default(), layers });
        };
        let text = self.document(&config)?;
        let Configuration { config, rootfs, .. } = Configuration::parse(&text, layers.len())?;
        let layer = |(path, diff_id): (&PathBuf, &Digest)| -> Result<Arc<Layer>> {
            match layer_store.find(diff_id, None) {
                Some(layer) => Ok(layer),
                None => {
                    Ok(layer_store.add(layer_store.unpack(self.member(path)?, Some(diff_id), &budget)?.into(), None))
                }
            }
        };
        let layers = layers.iter().zip(&rootfs.diff_ids).map(layer).collect::<Result<_>>()?;
        Ok(Contents { digest: Digest::of(&text), settings: config.unwrap_or_default(), layers })
    }

    /// `None` for a root file system.
    fn image(&self) -> Result<Option<Saved>> {
        let several = || Error::Invalid("the archive holds several images: save just one".into());
        let listed =
            self.document(Path::new("manifest.json")).and_then(|text| manifest::parse::<Vec<Saved>>("list", &text));
        if let Some(mut saved) = listed.ok().filter(|saved| !saved.is_empty()) {
            saved.dedup_by(|one, other| one.config == other.config);
            return if saved.len() == 1 { Ok(saved.pop()) } else { Err(several()) };
        }
        if !self.members.contains_key(Path::new("oci-layout")) {
            return Ok(None);
        }
        let mut path = PathBuf::from("index.json");
        for _ in 0..=INDEX_DEPTH_MAX {
            match manifest::parse("manifest", &self.document(&path)?)? {
                Document::Index { manifests } if manifest::lists_several_images(&manifests) => return Err(several()),
                Document::Index { manifests } => path = blob(manifest::choose(&manifests)?),
                Document::Manifest { config, layers } => {
                    let layers = layers.iter().map(|layer| blob(&layer.digest)).collect();
                    return Ok(Some(Saved { config: blob(&config.digest), layers }));
                }
            }
        }
        Err(manifest::too_deep())
    }

    /// One that is named for its digest has to match it.
    fn document(&self, path: &Path) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        let read = self.member(path)?.take(DOCUMENT_BYTES_MAX + 1).read_to_end(&mut text);
        read.map_err(|cause| Error::during("read the archive", cause))?;
        let named = Digest::try_from(format!("sha256:{}", path.file_stem().unwrap_or_default().display()));
        match named {
            Ok(digest) if digest != Digest::of(&text) => {
                Err(Error::Invalid(format!("{digest} is damaged: save it again")))
            }
            _ => Ok(text),
        }
    }

    fn member(&self, path: &Path) -> Result<impl Read> {
        let missing = || Error::Invalid(format!("the archive lacks {:?}: save it again", quoted(path.display())));
        let &(offset, size) = self.members.get(&plain(path)).ok_or_else(missing)?;
        self.read(offset, size)
    }

    fn read(&self, offset: u64, size: u64) -> Result<impl Read> {
        (&self.file).seek(SeekFrom::Start(offset)).map_err(|cause| Error::during("read the archive", cause))?;
        Ok(Cancellable((&self.file).take(size), self.cancelled.clone()))
    }
}
