//! The data folder: its layout, its format version, and the lock that keeps it to one server.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Raised, with a migration, when the layout changes.
const FORMAT: u32 = 1;

/// Names the store whose agents' files are in the folder.
const DEPLOYMENT: &str = "deployment";

/// A command that asks whether a server runs holds the lock for a moment.
const LOCK_WAIT_MAX: Duration = Duration::from_millis(300);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another Towline server is using {}: stop it with `towline serve --stop`, or give this one another --data", .0.display())]
    InUse(PathBuf),
    #[error("{} has format {:?} and this Towline knows only {FORMAT}: upgrade Towline to open it", .0.display(), .1)]
    Format(PathBuf, String),
    #[error(
        "{} holds the files of another store's agents: put its `store.sqlite` back, set TOWLINE_DATABASE_URL as it was then, or give another --data. \
         If that store is lost, remove `{DEPLOYMENT}` from the folder, and `towline orphans ls` then finds the files",
        .0.display()
    )]
    OtherStore(PathBuf),
    #[error("could not use {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Store(#[from] towline_store::Error),
    #[error(transparent)]
    Runtime(#[from] towline_runtime::Error),
}

#[derive(Debug, Clone)]
pub struct DataFolder(PathBuf);

fn at(path: &Path) -> impl FnOnce(io::Error) -> OpenError {
    move |error| OpenError::Io(path.to_owned(), error)
}

impl DataFolder {
    pub fn new(path: &Path) -> Result<Self, OpenError> {
        std::path::absolute(path).map(Self).map_err(at(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn create(&self) -> Result<(), OpenError> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).map_err(at(&self.0))
    }

    /// Opens a file in the folder to add to it. A new one is for this user alone.
    pub fn private_file(&self, name: &str) -> Result<File, OpenError> {
        let path = self.0.join(name);
        File::options().create(true).append(true).mode(0o600).open(&path).map_err(at(&path))
    }

    /// Replaces a file in the folder whole. It is for this user alone.
    pub fn write(&self, name: &str, text: &str) -> Result<(), OpenError> {
        let path = self.0.join(name);
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path).map(drop).map_err(io::Error::from)
        };
        write().map_err(at(&path))
    }

    fn read_word(&self, name: &str) -> Result<Option<String>, OpenError> {
        Ok(self.read(name)?.map(|text| text.trim().to_owned()))
    }

    pub fn read(&self, name: &str) -> Result<Option<String>, OpenError> {
        let path = self.0.join(name);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => Ok(Some(text.map_err(at(&path))?.trim_start_matches('\u{feff}').to_owned())),
        }
    }

    /// `TOWLINE_TOKEN`, or else the one that the server made.
    pub fn owner_token(&self) -> Result<Option<String>, OpenError> {
        let given = std::env::var("TOWLINE_TOKEN").ok().map(|token| token.trim().to_owned());
        match given.filter(|token| !token.is_empty()) {
            None => self.kept_token(),
            given => Ok(given),
        }
    }

    pub fn kept_token(&self) -> Result<Option<String>, OpenError> {
        Ok(self.read_word("token")?.filter(|token| !token.is_empty()))
    }

    /// Tells this folder from every other.
    pub fn id(&self) -> Result<String, OpenError> {
        if let Some(id) = self.read_word("id")? {
            return Ok(id);
        }
        let id = uuid::Uuid::new_v4().simple().to_string();
        self.write("id", &format!("{id}\n")).map(|()| id)
    }

    pub fn sandboxes(&self) -> PathBuf {
        self.0.join("sandboxes")
    }

    /// Refuses a store that is empty or is another server's, which is more often a slip than meant.
    pub fn bind_to(&self, deployment: &str) -> Result<(), OpenError> {
        match self.read_word(DEPLOYMENT)? {
            Some(bound) if bound == deployment => Ok(()),
            Some(_) if towline_embedded::keeps_files(&self.sandboxes())? => Err(OpenError::OtherStore(self.0.clone())),
            _ => self.write(DEPLOYMENT, &format!("{deployment}\n")),
        }
    }

    pub fn is_in_use(&self) -> bool {
        File::open(self.0.join("lock"))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Takes the folder for as long as the returned file is open.
    pub fn claim(&self) -> Result<File, OpenError> {
        self.create()?;
        let lock = self.private_file("lock")?;
        let began = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(OpenError::Io(self.0.join("lock"), error)),
                Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_WAIT_MAX => {
                    return Err(OpenError::InUse(self.0.clone()));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_WAIT_MAX / 50),
            }
        }
        match self.read_word("format")? {
            None => self.write("format", &format!("{FORMAT}\n"))?,
            Some(format) if format == FORMAT.to_string() => {}
            Some(other) => return Err(OpenError::Format(self.0.clone(), other)),
        }
        Ok(lock)
    }

    /// Made here so that it, and the files that SQLite puts beside it, are private.
    pub fn store(&self) -> Result<PathBuf, OpenError> {
        self.private_file("store.sqlite").map(|_| self.0.join("store.sqlite"))
    }

    /// Where clones and spooled content go. Emptied of what a killed server left.
    pub fn fresh_scratch(&self) -> Result<PathBuf, OpenError> {
        let path = self.0.join("scratch");
        if path.exists() {
            fs::remove_dir_all(&path).map_err(at(&path))?;
        }
        DirBuilder::new().mode(0o700).create(&path).map_err(at(&path))?;
        Ok(path)
    }
}
