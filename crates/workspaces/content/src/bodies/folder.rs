//! Bodies as files in one folder, each under its own name. No row names a file until it is whole and synced.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use uuid::Uuid;

use crate::{Error, Result, blocking};

pub(super) struct Folder(pub PathBuf);

impl Folder {
    pub fn path(&self, body: Uuid) -> PathBuf {
        self.0.join(body.to_string())
    }

    pub async fn put(&self, body: Uuid, data: Vec<u8>) -> Result<()> {
        let folder = self.0.clone();
        on(self.path(body), "write", move |path| {
            let is_new = !folder.exists();
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
            if let Err(error) = file.write_all(&data).and_then(|()| file.sync_data()) {
                // The disk may be full, and the store needs the room.
                fs::remove_file(path).ok();
                return Err(error);
            }
            // A new folder's name must last too, and that of its parent, which may be as new.
            folder.ancestors().take(if is_new { 3 } else { 1 }).try_for_each(|folder| File::open(folder)?.sync_all())
        })
        .await
    }

    /// `None` if the file is missing or too short.
    pub async fn get(&self, body: Uuid, range: Range<u32>) -> Result<Option<Bytes>> {
        on(self.path(body), "read", move |path| {
            let mut data = vec![0; range.len()];
            match File::open(path).and_then(|file| file.read_exact_at(&mut data, range.start.into())) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => Ok(None),
                read => read.map(|()| Some(data.into())),
            }
        })
        .await
    }

    pub async fn delete(&self, body: Uuid) -> Result<()> {
        on(self.path(body), "delete", |path| if_found(fs::remove_file(path)).map(drop)).await
    }

    pub async fn list(&self) -> Result<Vec<Uuid>> {
        on(self.0.clone(), "list", |folder| {
            let mut bodies = Vec::new();
            for entry in if_found(fs::read_dir(folder))?.into_iter().flatten() {
                bodies.extend(entry?.file_name().to_str().and_then(|name| name.parse::<Uuid>().ok()));
            }
            Ok(bodies)
        })
        .await
    }
}

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

async fn on<T: Send + 'static>(
    path: PathBuf,
    action: &'static str,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    blocking(move || {
        work(&path).map_err(|error| Error::Storage {
            action,
            place: path.display().to_string(),
            cause: error.to_string(),
        })
    })
    .await
}
