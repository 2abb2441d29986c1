//! What a proxy sends: each call ends, and one that is lost has closed the link.

#![no_main]

#[path = "shared/proxy.rs"]
mod proxy;

use std::time::Duration;

use towline_link::{Link, Pieces, Result};
use towline_wire::channel::Exec;
use towline_wire::tree;

async fn each(mut pieces: Pieces, check: fn(&[u8])) -> Result<()> {
    while let Some(piece) = pieces.next().await {
        check(&piece?);
    }
    Ok(())
}

async fn call(link: &Link, which: u8) -> Result<()> {
    match which % 10 {
        0 => each(link.tree().await?, |event| drop(tree::Event::decode(event).unwrap())).await,
        1 => each(link.agent_run("go").await?, |chunk| assert!(chunk.trim_ascii().starts_with(b"{"))).await,
        2 => each(link.read(&"/a".into()).await?, |_| {}).await,
        3 => each(link.dial(1).await?.from_container, |_| {}).await,
        4 => link.exec("true", Duration::MAX).await?.output().await.map(drop),
        5 => link.agent_enqueue("more").await?.known().await.map(drop),
        6 => link.agent_schema().await.map(drop),
        7 => link.read_text("a", 16).await.map(drop),
        8 => {
            let mut upload = link.write(&"/a".into()).await?;
            upload.send("content".into()).await?;
            upload.finish().await
        }
        _ => {
            let mut process = link.spawn(&Exec::default()).await?;
            while process.output.next().await.is_some() {}
            Ok(())
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| proxy::fuzz(bytes, call));
