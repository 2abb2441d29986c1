//! Agents are used in every way while the server is killed again and again. Variables give the size: see docs/testing.md.

use std::collections::BTreeMap;
use std::path::Path;

use sqlx::{AssertSqlSafe, Connection, SqliteConnection, query_scalar};
use towline_client::{Client, Listing};

use crate::rig::Rig;
use crate::workload::{IDLE_PARK, Workload, size};

/// Erasing leaves the ids of erased workspaces for a week, and for a day the uploads whose answers a kill has cut off.
const LEFT_BYTES_MAX: u64 = 512 << 10;
const LEFT_BYTES_MAX_PER_MESSAGE: u64 = 20;

/// Of each of the folder's entries.
fn bytes_in(folder: &Path) -> BTreeMap<String, u64> {
    let size = |entry: &std::fs::DirEntry| match entry.metadata().unwrap() {
        status if status.is_dir() => status.len() + bytes_in(&entry.path()).values().sum::<u64>(),
        status => status.len(),
    };
    folder.read_dir().unwrap().flatten().map(|entry| (entry.file_name().display().to_string(), size(&entry))).collect()
}

/// With their numbers of rows, apart from what will lapse.
async fn tables_with_lasting_rows(rig: &Rig) -> BTreeMap<String, i64> {
    let url = format!("sqlite://{}?mode=ro&immutable=1", rig.server.data().join("store.sqlite").display());
    let store = &mut SqliteConnection::connect(&url).await.unwrap();
    let names =
        query_scalar::<_, String>("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'");
    let mut tables = BTreeMap::new();
    for name in names.fetch_all(&mut *store).await.unwrap() {
        let lasting = match name.as_str() {
            "attachments" => "false",
            "workspaces" => "removed_at IS NULL AND id NOT LIKE 'attachment-%'",
            "versions" | "pack_uses" => "workspace NOT LIKE 'attachment-%'",
            "packs" | "pack_contents" => "NOT EXISTS (SELECT 1 FROM attachments)",
            _ => "true",
        };
        let count = query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {name} WHERE {lasting}")));
        tables.insert(name, count.fetch_one(&mut *store).await.unwrap());
    }
    tables
}

#[tokio::test]
async fn nothing_is_lost_or_doubled_however_often_the_server_is_killed() {
    let messages = size("TOWLINE_SOAK_MESSAGES", 96);
    let kills = size("TOWLINE_SOAK_KILLS", 8);
    let mut rig = Rig::with([("TOWLINE_IDLE_PARK", format!("{IDLE_PARK:?}"))]).await;
    rig.erase(rig.shell("true").await).await.unwrap();
    rig.server.stop();
    let first = bytes_in(&rig.server.data());
    let first_tables = tables_with_lasting_rows(&rig).await;
    rig.restart().await;

    let workload = Workload::new(&rig.model, vec![Client::clone(&rig)]);
    let killer = async {
        let mut random = fastrand::Rng::with_seed(0);
        for kill in 0..kills {
            workload.has_acknowledged((2 * kill + 1) * messages / (2 * kills)).await;
            // Or else each would come just after an answer.
            tokio::time::sleep(std::time::Duration::from_micros(random.u64(..20_000))).await;
            rig.server.kill();
            rig.restart().await;
            workload.servers.replace(vec![Client::clone(&rig)]);
            workload.count("kills");
            if kill % 100 == 99 {
                println!("{} kills", kill + 1);
            }
        }
    };
    tokio::join!(workload.run(messages), killer);

    assert_eq!(rig.agents(&Listing::default()).await.unwrap().agents, []);
    assert!(rig.server.stop());
    let last = bytes_in(&rig.server.data());
    println!("the data folder at first: {first:?}\nand at last: {last:?}");
    assert_eq!(rig.server.log().lines().filter(|line| line.contains("ERROR")).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(tables_with_lasting_rows(&rig).await, first_tables);
    let allowed = LEFT_BYTES_MAX + LEFT_BYTES_MAX_PER_MESSAGE * messages as u64;
    assert!(last.values().sum::<u64>() <= first.values().sum::<u64>() + allowed);
}
