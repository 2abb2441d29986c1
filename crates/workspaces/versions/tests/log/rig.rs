use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use towline_link::snapshot::{Entry, Kind, Source};
use towline_store::{OWNER, PackPlace, PackRecord, Store};
use towline_versions::{Content, ContentId, Error, Stored, Version, VersionWriter, Versions};
use uuid::Uuid;

/// A body whose writer died before it added the pack.
pub const STRAY: Uuid = Uuid::from_u128(7);

pub type Files = BTreeMap<Vec<u8>, Vec<u8>>;

/// One server's storage.
pub struct Rig {
    pub store: Store,
    pub content: Content,
    pub versions: Versions,
    pub folder: TempDir,
}

impl Rig {
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::open(&folder.path().join("store.sqlite")).await.unwrap();
        Self::on(store, folder).await
    }

    pub async fn on(store: Store, folder: TempDir) -> Self {
        Self::with_bucket(store, folder, None, &[]).await
    }

    pub async fn with_bucket(store: Store, folder: TempDir, url: Option<&str>, variables: &[(String, String)]) -> Self {
        let content = Content::open_with(store.clone(), &folder.path().join("content"), url, variables).await.unwrap();
        Self { versions: Versions::new(store.clone(), content.clone()), store, content, folder }
    }

    /// With nothing in memory.
    pub async fn restart(self) -> Self {
        Self::on(self.store, self.folder).await
    }

    pub fn writer(&self, workspace: &str) -> VersionWriter {
        self.versions.writer(OWNER, workspace, 0)
    }

    pub async fn latest(&self, workspace: &str) -> Version {
        self.versions.record(workspace).await.unwrap().map_or(0, |record| record.latest)
    }

    pub async fn save(&self, workspace: &str, files: &[(&str, &[u8])]) -> Version {
        let mut writer = self.writer(workspace);
        for (path, data) in files {
            put(&mut writer, path, data).await;
        }
        writer.commit(self.latest(workspace).await).await.unwrap()
    }

    pub async fn files(&self, workspace: &str, version: Version) -> Result<Files, Error> {
        let mut reader = self.versions.reader(OWNER);
        let mut files = Files::new();
        for (path, stored) in self.versions.listing(OWNER, workspace, version, |_| true).await? {
            files.insert(path, reader.read(stored.content, u64::MAX).await?.unwrap());
        }
        Ok(files)
    }

    pub async fn assert_holds(&self, workspace: &str, version: Version, expected: &[(&str, &[u8])]) {
        let expected = Files::from_iter(expected.iter().map(|(path, data)| (path.as_bytes().to_vec(), data.to_vec())));
        assert!(self.files(workspace, version).await.unwrap() == expected, "{workspace} {version} has other files");
    }

    pub fn pack_files(&self) -> Vec<PathBuf> {
        let folders = fs::read_dir(self.folder.path().join("content")).into_iter().flatten();
        folders
            .flat_map(|folder| fs::read_dir(folder.unwrap().path()).unwrap())
            .map(|file| file.unwrap().path())
            .collect()
    }

    pub fn pack_file_bytes(&self) -> u64 {
        self.pack_files().iter().map(|path| path.metadata().unwrap().len()).sum()
    }

    /// Past the store's own interface, for what only a crash or a failing disk does. Gives the rows' first columns.
    pub async fn sql(&self, sql: &'static str) -> Vec<i64> {
        let url = format!("sqlite://{}", self.folder.path().join("store.sqlite").display());
        let mut connection = <sqlx::AnyConnection as sqlx::Connection>::connect(&url).await.unwrap();
        sqlx::query_scalar(sql).fetch_all(&mut connection).await.unwrap()
    }

    /// Once the write-ahead log is folded in.
    pub async fn store_bytes(&self) -> i64 {
        self.sql("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").await[0]
    }

    /// Announces `STRAY`, as a writer would have done just now.
    pub async fn announce_body(&self, place: PackPlace) {
        let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        self.store.announce_body(&PackRecord { id: STRAY, body: STRAY, place }, now + 3600).await.unwrap();
    }

    pub async fn places(&self) -> Vec<PackPlace> {
        self.store.packs(OWNER).await.unwrap().iter().map(|pack| pack.place).collect()
    }
}

pub fn file(size: usize, content: ContentId) -> Stored {
    let entry = Entry {
        kind: Kind::File,
        source: Source::Written,
        mode: 0o644,
        uid: 1000,
        gid: 1000,
        modified: (1_700_000_000, 5),
        size: size as u64,
        checksum: 7,
        link: None,
        stamp: Some(9),
    };
    Stored { entry, content }
}

pub async fn put(writer: &mut VersionWriter, path: &str, data: &[u8]) -> ContentId {
    writer.write(data).await.unwrap();
    let content = writer.finish_file().await.unwrap();
    writer.push(path.into(), Some(file(data.len(), content))).await.unwrap();
    content
}

/// Bytes that do not compress.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
