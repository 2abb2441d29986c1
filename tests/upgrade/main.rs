//! What a released Towline stored opens whole in this build.
//!
//! Each archive in `fixtures` holds what the first release had on disk when it was killed. `scenario` says what that
//! is, `by_hand` makes the archives, and `checks` says what "whole" means.

mod archive;
mod by_hand;
mod checks;
mod database;
mod installation;
mod manifest;
mod migrations;
mod scenario;
#[allow(dead_code, unused_imports, reason = "the server's own tests use the rest")]
#[path = "../server"]
mod server {
    pub mod rig;
}

use self::database::Backend;
use self::installation::{CURRENT, Installation, succeed};
use self::server::rig;

#[tokio::test]
async fn a_released_data_folder_opens_whole() {
    checks::assert_whole(Installation::restore(Backend::Sqlite).await).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_released_postgresql_dump_opens_whole() {
    checks::assert_whole(Installation::restore(Backend::Postgres).await).await;
}

#[tokio::test]
async fn a_command_starts_a_background_server_on_a_released_folder_with_the_kept_token() {
    let installation = Installation::restore(Backend::Sqlite).await;
    let token = || std::fs::read_to_string(installation.path("data/token")).unwrap();
    let kept = token();
    let listed = installation.command(CURRENT).env_remove("TOWLINE_TOKEN").arg("ls").output().await.unwrap();
    succeed(installation.command(CURRENT).env_remove("TOWLINE_TOKEN").args(["serve", "--stop"])).await;
    assert!(listed.status.success(), "{listed:?}");
    let id = installation.manifest().id("summarised").to_string();
    rig::assert_says(String::from_utf8_lossy(&listed.stdout), &[&id[..8]]);
    assert_eq!(token(), kept);
}
