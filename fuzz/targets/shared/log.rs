//! A real store in memory, for the targets that read or write versions.

use std::cell::RefCell;

use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use towline_store::Store;
use towline_versions::{Content, Versions};
use towline_wire::api::{Account, AccountId, Grants};

/// The store is then made anew, so that it stays small.
const USES_MAX: u64 = 1000;

pub struct Log {
    pub versions: Versions,
    pub account: AccountId,
    /// The name of a workspace that has nothing yet.
    pub workspace: String,
    uses: u64,
    store: Store,
    _folder: TempDir,
}

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().enable_all().build().unwrap();
    static LOG: RefCell<Option<Log>> = const { RefCell::new(None) };
}

impl Log {
    async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::open(&folder.path().join("store")).await.unwrap();
        let account = Account { id: "00000000-0000-4000-8000-000000000001".parse().unwrap(), name: "fuzzer".into() };
        store.create_account(&account, &Grants::default(), b"token").await.unwrap();
        let content = Content::open(store.clone(), &folder.path().join("content"), None).await.unwrap();
        let versions = Versions::new(store.clone(), content);
        Self { versions, account: account.id, workspace: String::new(), uses: 0, store, _folder: folder }
    }

    pub fn with(work: impl AsyncFnOnce(&Log)) {
        let used = async {
            let mut log = match LOG.take() {
                Some(log) => log,
                None => Self::new().await,
            };
            log.uses += 1;
            log.workspace = log.uses.to_string();
            work(&log).await;
            if log.uses < USES_MAX { LOG.set(Some(log)) } else { log.store.close().await }
        };
        RUNTIME.with(|runtime| runtime.block_on(used));
    }
}
