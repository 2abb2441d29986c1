//! Starting with large dependency folders, which come along or are prepared.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use towline_testkit::{Reply, ScriptedModel};

use crate::lab::{self, Lab};
use crate::latency::time_to_model;
use crate::sampling::{Rounds, timed};
use crate::table::{Figure, Line, Target};
use crate::towline::Towline;

const PACKAGES: usize = 300;
const FILES_EACH: usize = 100;
const FILE_BYTES: usize = 10_000;
const ROUNDS: Rounds = Rounds { warm: 1, kept: 3 };

pub async fn bring_and_prepare(lab: &Lab) -> Result<Vec<Line>> {
    let scratch = lab.scratch()?;
    let node = lab.locate(&lab::NODE)?.canonicalize()?;
    let node = node.ancestors().nth(2).context("Node is in no folder")?.display().to_string();
    let sh = async |script: &str| {
        let script = format!("PATH={node}/bin:$PATH; {script}");
        lab::output(lab::peer("sh".as_ref(), scratch.path()).args(["-ec", &script])).await
    };
    write_packages(scratch.path())?;
    sh("cd packages; for name in *; do tar -czf $name.tgz $name; rm -r $name; done; cd ../source
        npm install --offline --no-audit --no-fund --no-update-notifier; git init -q; echo node_modules >.gitignore")
    .await?;
    let source = scratch.path().join("source");

    let model = ScriptedModel::start().await;
    let towline = Towline::start(lab, Some(&model), &[]).await?;
    let first_command = async |flags: &[&str]| -> Result<Duration> {
        let number = model.answered();
        model.script(Reply::new().bash("test -s node_modules/package-299/file-99.js"));
        rustix::fs::sync();
        let mut start = towline.command(&[&["start", "--model", "openai/m", "Begin."], flags].concat());
        start.env("XDG_CACHE_HOME", scratch.path()).current_dir(&source);
        let (first_request, id) = time_to_model(&model, "Begin.", lab::output(&mut start)).await?;
        let rest = model.request(number + 1).await.arrived - model.request(number).await.arrived;
        towline.check_commands(id.trim().parse()?, 1).await?;
        rustix::fs::sync();
        Ok(first_request + rest)
    };
    let bytes_in = async |folder: &Path| -> Result<u64> {
        let listed = sh(&format!("sync; du --summarize --block-size=1 {}", folder.display())).await?;
        Ok(listed.split_whitespace().next().unwrap_or_default().parse()?)
    };

    let mut added_bytes = Vec::new();
    let round = async || {
        let before = bytes_in(&towline.server.data()).await?;
        let ours = first_command(&[]).await?;
        added_bytes.push(bytes_in(&towline.server.data()).await?.saturating_sub(before));
        let copy = timed(sh(&format!("exec cp -a source/node_modules copy-{}", model.answered()))).await?.0;
        Ok([ours, copy])
    };
    let [brought, copy] = ROUNDS.medians(round).await?;
    let added = Figure::Bytes(added_bytes[1..].iter().copied().max().unwrap_or_default());
    let size = Figure::Bytes(bytes_in(&source.join("node_modules")).await?);

    let install = "npm ci --offline --no-audit --no-fund --no-update-notifier";
    let prepare = format!("[prepare]\nrun = 'PATH={node}/bin:$PATH {install}'\ninputs = ['package-lock.json']");
    fs::write(source.join(".towline.toml"), prepare)?;
    let packages = scratch.path().join("packages").display().to_string();
    let round = async || {
        let ours =
            first_command(&["--no-bring", "--mount", &node, "--mount", &format!("{packages}:/packages")]).await?;
        sh("rm -r source/node_modules; sync").await?;
        Ok([ours, timed(sh(&format!("cd source; {install}"))).await?.0])
    };
    let [prepared, installed] = ROUNDS.medians(round).await?;
    Ok(vec![
        Line::times(
            "a later agent with 300 MB of dependencies, until its first command has run",
            brought,
            ("`cp -a`", copy),
            Target::OneIn(5),
        ),
        Line::ratio("the disk that it adds", added, ("the dependencies", size), Target::OneIn(20)),
        Line::times("the same from a prepared environment", prepared, ("`npm ci`", installed), Target::OneIn(10)),
    ])
}

/// Packages of text files that all differ, and a project that depends on each.
fn write_packages(home: &Path) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut dependencies = serde_json::Map::new();
    for name in (0..PACKAGES).map(|number| format!("package-{number}")) {
        let folder = home.join("packages").join(&name);
        lab::configure(&folder.join("package.json"), json!({"name": name, "version": "1.0.0"}))?;
        for file in 0..FILES_EACH {
            let mut text = String::new();
            while text.len() < FILE_BYTES {
                text += &format!("export const value{} = compute(options, {});\n", text.len(), random.u16(..));
            }
            fs::write(folder.join(format!("file-{file}.js")), text)?;
        }
        dependencies.insert(name.clone(), format!("file:../packages/{name}.tgz").into());
    }
    lab::configure(&home.join("source/package.json"), json!({"name": "source", "dependencies": dependencies}))
}
