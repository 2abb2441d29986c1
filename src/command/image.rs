//! `image`, and what `--image` stands for.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;
use towline_client::Client;
use towline_client::wire::api::ImageInfo;
use towline_client::wire::endpoint::Image;

use crate::place::Place;
use crate::print::{self, Line, Progress, Tone, text, units};

/// How much of an archive is read at once.
const READ_PIECE_BYTES: usize = 512 << 10;
/// How much of a digest is shown.
const DIGEST_CHARS: usize = 12;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the server's images
    Ls {
        /// Print one JSON object for each image
        #[arg(long)]
        json: bool,
    },
    /// Fetch an image from a registry, or bring it up to date, and print its digest
    Pull {
        /// Such as debian:12, or ghcr.io/OWNER/NAME@sha256:…
        reference: String,
    },
    /// Make an image from a file, and print its digest
    Import {
        /// What to call it
        name: String,
        /// A tar of a root file system, or a `docker save` or OCI archive; - reads standard input
        file: PathBuf,
    },
    /// Remove images that no agent uses
    Rm {
        /// As `towline image ls` shows them
        #[arg(required = true)]
        names: Vec<String>,
    },
}

pub async fn run(command: Command, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    match command {
        Command::Ls { json: true } => client.images().await?.iter().try_for_each(print::json),
        Command::Ls { json: false } => table(&client.images().await?),
        Command::Pull { reference } => print::line(&Line::plain(pull(&client, reference.trim()).await?.digest)),
        Command::Import { name, file } => {
            let image = import(&client, name.trim(), &file).await?;
            print::hint(format!("Imported {} ({}).", image.name, units::size(image.bytes)));
            print::line(&Line::plain(image.digest))
        }
        Command::Rm { names } => {
            for name in names.iter().map(|name| name.trim()) {
                client.remove_image(name).await?;
                print::hint(format!("Removed {name}."));
            }
            Ok(())
        }
    }
}

/// The server's image of that name, or else one that is pulled now, while its progress can be shown.
pub async fn resolve(client: &Client, name: &str) -> Result<Image> {
    if name.eq_ignore_ascii_case("host") {
        return Ok(Image::host());
    }
    if client.connect().await?.has_image(name, "").await? {
        return Ok(Image::Server { name: name.into(), digest: String::new() });
    }
    let missing = || format!("{name} is not in `towline image ls`, and cannot be pulled");
    pull(client, name).await.with_context(missing)?;
    Ok(Image::Registry { reference: name.into() })
}

async fn pull(client: &Client, reference: &str) -> Result<ImageInfo> {
    let progress = Progress::new(format!("pulling {reference}"), None);
    let mut layers = HashMap::new();
    let pulled = client.pull_image(reference, |digest, done, total| {
        layers.insert(digest.to_owned(), (done, total));
        let (done, total) = layers
            .values()
            .fold((0u64, 0u64), |all, layer| (all.0.saturating_add(layer.0), all.1.saturating_add(layer.1)));
        progress.set(done, total);
    });
    let image = progress.during(pulled).await?;
    print::hint(format!("Pulled {} ({}).", image.name, units::size(image.bytes)));
    Ok(image)
}

async fn import(client: &Client, name: &str, file: &Path) -> Result<ImageInfo> {
    let (archive, size): (Box<dyn AsyncRead + Send + Unpin>, _) = if file == Path::new("-") {
        ensure!(
            !io::stdin().is_terminal(),
            "pipe the archive in, as in `docker save IMAGE | towline image import NAME -`"
        );
        (Box::new(tokio::io::stdin()), None)
    } else {
        let opened = tokio::fs::File::open(file).await.with_context(|| format!("cannot read {}", file.display()))?;
        let metadata = opened.metadata().await?;
        let folder = file.display();
        ensure!(!metadata.is_dir(), "{folder} is a folder: try `tar -C {folder} -c . | towline image import {name} -`");
        (Box::new(opened), metadata.is_file().then_some(metadata.len()))
    };
    let progress = Progress::new(format!("importing {name}"), size);
    let archive = ReaderStream::with_capacity(archive, READ_PIECE_BYTES).inspect_ok(progress.counter());
    Ok(progress.during(client.import_image(name, archive)).await?)
}

fn table(images: &[ImageInfo]) -> Result<()> {
    if images.is_empty() {
        print::hint("No images but the built-in `host`. `towline image pull REFERENCE` fetches one.");
        return Ok(());
    }
    let names = images.iter().map(|image| text::width(&image.name)).fold("NAME".len(), usize::max);
    print::line(&Line::of(Tone::Dim, format!("{:names$}  {:DIGEST_CHARS$}        SIZE   AGE", "NAME", "DIGEST")))?;
    images.iter().try_for_each(|ImageInfo { name, digest, bytes, created_at, .. }| {
        let age = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(Duration::from_millis(*created_at));
        let digest = digest.rsplit(':').next().unwrap_or_default();
        let details = format!("  {digest:.DIGEST_CHARS$}  {:>10}  {:>4}", units::size(*bytes), units::age(age));
        print::line(&Line::plain(format!("{name:names$}")).and(Tone::Dim, details))
    })
}
