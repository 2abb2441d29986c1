//! Whether an image, or its size, slows a sandbox's start.

use std::path::Path;

use anyhow::{Result, ensure};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Body, Method};
use tokio::process::Command;
use tokio_util::io::ReaderStream;
use towline_client::wire::endpoint::{Harness, Image, Run};

use crate::lab::{self, DEBIAN, Lab};
use crate::sampling::Rounds;
use crate::sandboxes::time_to_id;
use crate::table::{Line, Target};
use crate::towline::{Towline, shell_run};
use crate::transfer::write_payload;

const ROUNDS: Rounds = Rounds { warm: 2, kept: 31 };

pub async fn start(lab: &Lab) -> Result<Vec<Line>> {
    let towline = Towline::start(lab, None, &[]).await?;
    let debian = import(&towline, "debian", &lab.locate(&DEBIAN)?).await?;

    let scratch = lab.scratch()?;
    let tar = scratch.path().join("larger.tar");
    std::fs::copy(lab.locate(&DEBIAN)?, &tar)?;
    for half in ["first", "second"] {
        write_payload(&scratch.path().join(half))?;
        let mut append = Command::new("tar");
        append.current_dir(&scratch).args(["--append", "--remove-files", "--file"]).arg(&tar).arg(half);
        lab::output(&mut append).await?;
    }
    let larger = import(&towline, "larger", &tar).await?;
    drop(scratch);
    rustix::fs::sync();

    let connection = towline.client.connect().await?;
    let round = async || {
        Ok([
            time_to_id(&connection, &shell_run(), "true").await?,
            time_to_id(&connection, &debian, "test -s /etc/debian_version").await?,
            time_to_id(&connection, &larger, "test -s /first -a -s /second").await?,
        ])
    };
    let [host, debian, larger] = ROUNDS.medians(round).await?;
    let line = |measure, time| Line::times(measure, time, ("from `host`", host), Target::AtMost(2.0));
    Ok(vec![line("start from a cached Debian image", debian), line("start from one that is 1 GiB larger", larger)])
}

/// Gives the request that runs the image.
async fn import(towline: &Towline, name: &str, tar: &Path) -> Result<Run> {
    let body = Body::wrap_stream(ReaderStream::with_capacity(tokio::fs::File::open(tar).await?, 1 << 20));
    let request = towline.request(Method::PUT, &format!("/api/images?name={name}"))?;
    let response = request.header(CONTENT_TYPE, "application/x-tar").body(body).send().await?;
    ensure!(response.status().is_success(), "the import of {name} was refused: {}", response.text().await?);
    let mut run = shell_run();
    run.harness = Some(Harness::Coder);
    run.image = Image::Server { name: name.into(), digest: String::new() };
    Ok(run)
}
