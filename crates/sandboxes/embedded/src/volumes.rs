//! Folders that outlive sandboxes. The server makes and moves a volume's files, and never looks inside.
//!
//! `1/ACCOUNT/NAME` holds `files` and `volume.json`, where 1 is the version of this layout. A volume exists from the
//! moment that its `volume.json` does.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::lchown;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use towline_runtime::{During, Error, Mount, MountSource};

use crate::blocking;
use crate::ids::Ids;
use crate::private_folder;
use crate::trash::Trash;

const LAYOUT: &str = "1";
const RECORD: &str = "volume.json";
const NAME_BYTES_MAX: usize = 128;
const VOLUMES_PER_ACCOUNT_MAX: usize = 1024;
/// Folders between a volume's top and the one that is mounted.
const INSIDE_DEPTH_MAX: usize = 64;
/// The free space that is promised to no volume.
const RESERVE_BYTES: u64 = 1 << 30;

/// Every account's volumes. Clones share them. All but `delete` block.
#[derive(Clone)]
pub struct Volumes(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    trash: Trash,
    /// By account and name.
    table: Mutex<Table>,
}

type Table = BTreeMap<(String, String), Volume>;

struct Volume {
    info: VolumeInfo,
    files: Arc<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeInfo {
    pub name: String,
    pub bytes: u64,
    /// Unix seconds.
    pub created: u64,
}

impl Volumes {
    /// Makes the folder if it is absent, and removes what a killed server left half-made.
    pub fn open(folder: &Path) -> Result<Volumes, Error> {
        let top = private_folder(folder)?;
        let trash = Trash::open(&top.join("trash"))?;
        let folder = private_folder(&top.join(LAYOUT))?;
        let mut table = Table::new();
        for account in subfolders(&folder)? {
            for path in subfolders(&account)? {
                let record = path.join(RECORD);
                let info: VolumeInfo = match fs::read(&record) {
                    Err(cause) if cause.kind() == ErrorKind::NotFound => {
                        trash.put(&path)?;
                        continue;
                    }
                    text => text.and_then(|text| Ok(serde_json::from_slice(&text)?)).during_at("read", &record)?,
                };
                let account = account.file_name().unwrap_or_default().to_string_lossy().into_owned();
                table.insert((account, info.name.clone()), Volume { info, files: path.join("files").into() });
            }
        }
        Ok(Volumes(Arc::new(Shared { folder, trash, table: table.into() })))
    }

    /// In the order of their names.
    pub fn list(&self, account: &str) -> Result<Vec<VolumeInfo>, Error> {
        check_name("an account", account)?;
        Ok(of(&self.table(), account).cloned().collect())
    }

    /// The size of the largest volume that the account can create. `quota` is for all of its volumes together.
    pub fn capacity(&self, account: &str, quota: Option<u64>) -> Result<u64, Error> {
        self.room(&self.table(), account, quota)
    }

    /// False when there is no capacity for it.
    pub fn create(&self, account: &str, name: &str, bytes: u64, quota: Option<u64>) -> Result<bool, Error> {
        let key = key(account, name)?;
        let mut table = self.table();
        if table.contains_key(&key) {
            return Err(Error::Invalid(format!("the volume {name:?} exists: delete it, or choose another name")));
        }
        if bytes == 0 {
            return Err(Error::Invalid("a volume of 0 bytes could hold nothing: give a size".into()));
        }
        if bytes > self.room(&table, account, quota)? {
            return Ok(false);
        }
        let created = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let info = VolumeInfo { name: name.into(), bytes, created };
        let path = self.0.folder.join(account).join(name);
        if let Err(cause) = make(&path, &info, Ids::of_this_process()?) {
            self.0.trash.put(&path)?;
            return Err(cause).during_at("create", &path);
        }
        table.insert(key, Volume { info, files: path.join("files").into() });
        Ok(true)
    }

    /// False when it is mounted, and so kept. The deleting goes on in the background.
    pub async fn delete(&self, account: &str, name: &str) -> Result<bool, Error> {
        let key = key(account, name)?;
        let volumes = self.clone();
        blocking(move || {
            let mut table = volumes.table();
            if Arc::strong_count(&table.get(&key).ok_or_else(|| unknown(&key.1))?.files) > 1 {
                return Ok(false);
            }
            volumes.0.trash.put(&volumes.0.folder.join(&key.0).join(&key.1))?;
            Ok(table.remove(&key).is_some())
        })
        .await?
    }

    /// A writable mount of the folder `inside` of a volume, which is made if it is absent. The volume counts as mounted
    /// while the value, or a sandbox that was started with it, lives.
    pub fn mount(&self, account: &str, name: &str, inside: &[String], target: &Path) -> Result<Mount, Error> {
        let is_odd = |part: &String| matches!(part.as_str(), "" | "." | "..") || part.contains(['/', '\0']);
        if inside.len() > INSIDE_DEPTH_MAX || inside.iter().any(is_odd) {
            return Err(Error::Invalid(format!(
                "a path in a volume is up to {INSIDE_DEPTH_MAX} names, each by itself, with no `/`, `.`, `..` or NUL"
            )));
        }
        let table = self.table();
        let Volume { info, files } = table.get(&key(account, name)?).ok_or_else(|| unknown(name))?;
        Mount::new(MountSource::Volume { files: files.clone(), inside: inside.to_vec(), bytes: info.bytes }, target)
    }

    /// Each volume's whole size is still counted as promised, since measuring its use would take a walk.
    fn room(&self, table: &Table, account: &str, quota: Option<u64>) -> Result<u64, Error> {
        if of(table, account).count() >= VOLUMES_PER_ACCOUNT_MAX {
            return Ok(0);
        }
        let disk = rustix::fs::statvfs(&self.0.folder).during_at("measure", &self.0.folder)?;
        let promised = table.values().map(|volume| volume.info.bytes).fold(RESERVE_BYTES, u64::saturating_add);
        let granted = of(table, account).map(|info| info.bytes).fold(quota.unwrap_or(u64::MAX), u64::saturating_sub);
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(promised).min(granted))
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn of<'a>(table: &'a Table, account: &'a str) -> impl Iterator<Item = &'a VolumeInfo> {
    table.iter().filter(move |((owner, _), _)| owner == account).map(|(_, volume)| &volume.info)
}

fn make(path: &Path, info: &VolumeInfo, ids: Ids) -> io::Result<()> {
    let (uid, gid) = ids.root();
    let files = path.join("files");
    let draft = path.join("draft");
    fs::create_dir_all(&files)?;
    lchown(&files, Some(uid), Some(gid))?;
    let mut file = File::create(&draft)?;
    file.write_all(&serde_json::to_vec(info)?)?;
    file.sync_all()?;
    fs::rename(draft, path.join(RECORD))?;
    path.ancestors().take(3).try_for_each(|folder| File::open(folder)?.sync_all())
}

fn subfolders(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    paths.map(|paths: Vec<_>| paths.into_iter().filter(|path| path.is_dir()).collect()).during_at("list", folder)
}

fn key(account: &str, name: &str) -> Result<(String, String), Error> {
    check_name("an account", account)?;
    check_name("a volume", name)?;
    Ok((account.into(), name.into()))
}

fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if plain && !name.starts_with('.') && (1..=NAME_BYTES_MAX).contains(&name.len()) {
        return Ok(());
    }
    let name: String = name.chars().take(NAME_BYTES_MAX).collect();
    Err(Error::Invalid(format!(
        "{name:?} cannot name {what}: use up to {NAME_BYTES_MAX} letters, digits, -, _ and ., with no . at the start"
    )))
}

fn unknown(name: &str) -> Error {
    Error::Invalid(format!("there is no volume {name:?}: list the volumes, or create it"))
}
