//! The tests that need the released `towline` itself, built with every feature and named by `TOWLINE_RELEASED`.

use std::path::PathBuf;

use tokio::process::Command;

use crate::database::{Backend, Database};
use crate::installation::{CHECKOUT, CURRENT, DUMP, GITHUB_BUNDLE, Installation, MANIFEST, succeed};
use crate::manifest::{history, requests_of};
use crate::rig::assert_says;
use crate::{archive, checks, scenario};

fn released() -> PathBuf {
    std::env::var_os("TOWLINE_RELEASED").expect("TOWLINE_RELEASED must name the released binary").into()
}

/// Rewrites the archives in `fixtures`. Their ids and times differ from run to run.
#[tokio::test]
#[ignore = "needs TOWLINE_RELEASED, root, GNU tar and PostgreSQL"]
async fn record_the_fixtures() {
    for backend in [Backend::Sqlite, Backend::Postgres] {
        let mut installation = Installation::empty(backend).await;
        let mut manifest = scenario::play(&mut installation, &released()).await;
        let mut members = vec!["data", CHECKOUT, GITHUB_BUNDLE, MANIFEST];
        let bundle = installation.path(GITHUB_BUNDLE);
        installation.github.git(&["bundle", "create", bundle.to_str().unwrap(), "--branches", "--tags"]).await;
        if let Database::Postgres(postgres) = &installation.database {
            let dump = succeed(Command::new(postgres.program("pg_dump")).args(["--no-owner", &postgres.url()])).await;
            // An older psql does not know these two commands.
            let is_portable = |line: &&str| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict");
            let dump: String = dump.split_inclusive('\n').filter(is_portable).collect();
            std::fs::write(installation.path(DUMP), dump).unwrap();
            members.push(DUMP);
        }

        // The released server is asked for the histories on a copy, since asking changes the data.
        let write = |manifest: &_| {
            std::fs::write(installation.path(MANIFEST), serde_json::to_vec_pretty(manifest).unwrap()).unwrap();
            archive::pack(&installation.path(""), &members, &backend.archive());
        };
        write(&manifest);
        let mut copy = Installation::restore(backend).await;
        copy.start(released()).await;
        for name in ["anthropic", "openai", "summarised", "inbox", "failed", "in a command", "in a reply"] {
            let agent = manifest.agents.get_mut(name).unwrap();
            if agent.view.is_some() {
                copy.owner().queue(agent.id, "next").await;
            }
            copy.owner().completes(agent.id).await;
            agent.history = Some(history(&requests_of(&copy.model, name)[0]));
        }
        write(&manifest);
    }
}

#[tokio::test]
#[ignore = "needs TOWLINE_RELEASED and PostgreSQL"]
async fn the_released_build_refuses_migrated_data_by_name_and_harms_nothing() {
    for backend in [Backend::Sqlite, Backend::Postgres] {
        let mut installation = Installation::restore(backend).await;
        installation.start(CURRENT).await;
        checks::assert_turns_go_on(&installation).await;
        assert!(installation.server().stop());
        let words = [installation.database.name(), "newer Towline", "upgrade Towline"];
        assert_says(installation.refusal_of(released()).await, &words);
        installation.server().restart().await;
        checks::assert_idle_things_whole(&installation).await;
    }
}
