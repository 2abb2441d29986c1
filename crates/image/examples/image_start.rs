//! Imports an archive, and times sandboxes of it beside those of the image `host`, turn by turn.

use std::error::Error;
use std::time::{Duration, Instant};

use towline_image::Images;
use towline_sandbox::{Files, Lent, Runtime, Spec};

const ROUNDS: usize = 51;
const COMMAND_WAIT: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    towline_sandbox::enter_if_launcher();
    tokio::runtime::Runtime::new()?.block_on(run())
}

async fn run() -> Result<(), Box<dyn Error>> {
    let archive = tokio::fs::File::open(std::env::args().nth(1).ok_or("name an image's archive")?).await?;
    let data = tempfile::tempdir()?;
    let runtime = Runtime::open(&data.path().join("sandboxes"))?;
    let image = Images::open(&data.path().join("images"))?.import("timed", archive).await?;
    let lent = Lent::toolchains(|name| std::env::var_os(name), &[], &[])?;

    let mut kinds = [("host", None, Vec::new()), ("image", Some(image.root()), Vec::new())];
    for _ in 0..ROUNDS {
        for (name, image, times) in &mut kinds {
            let spec = Spec {
                name: (*name).into(),
                files: Files::Fresh,
                fence: 0,
                memory_bytes: 1 << 30,
                disk_bytes: 1 << 30,
                env: Vec::new(),
                lent: lent.clone(),
                image: image.clone(),
                mounts: Vec::new(),
                online: true,
            };
            let began = Instant::now();
            let sandbox = runtime.start(spec).await?;
            sandbox.link().exec("true", COMMAND_WAIT).await?.wait().await?;
            times.push(began.elapsed());
            runtime.remove_files(name).await?;
        }
    }
    for (name, _, mut times) in kinds {
        times.sort();
        println!("{name}: start and run `true`: median {:.1?}, least {:.1?}", times[ROUNDS / 2], times[0]);
    }
    runtime.close().await;
    // It can delete the files of subordinate ids too.
    let trash = towline_sandbox::Trash::open(&data.path().join("trash"))?;
    trash.put(&data.path().join("images"))?;
    trash.empty();
    Ok(())
}
