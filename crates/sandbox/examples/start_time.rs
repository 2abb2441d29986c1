//! Prints what the doctor finds, then times sandboxes with this user's toolchains lent.
//!
//! With an argument, runs it as a command in a sandbox instead.

use std::time::{Duration, Instant};

use towline_sandbox::{Files, Lent, Runtime, Spec, diagnose, enter_if_launcher};

const ROUNDS: usize = 51;
const COMMAND_WAIT: Duration = Duration::from_secs(600);

type Failure = Box<dyn std::error::Error>;

fn main() -> Result<(), Failure> {
    enter_if_launcher();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(measure())
}

async fn measure() -> Result<(), Failure> {
    let data = tempfile::tempdir()?;
    let runtime = Runtime::open(&data.path().join("sandboxes"))?;
    let lent = Lent::toolchains(|name| std::env::var_os(name), &[], &[])?;
    let spec = || Spec {
        name: "timed".into(),
        files: Files::Fresh,
        fence: 0,
        memory_bytes: 1 << 30,
        disk_bytes: 1 << 30,
        env: Vec::new(),
        lent: lent.clone(),
        image: None,
        mounts: Vec::new(),
        online: false,
    };

    if let Some(command) = std::env::args().nth(1) {
        let sandbox = runtime.start(spec()).await?;
        print!("{}", sandbox.link().exec(&command, COMMAND_WAIT).await?.wait().await?.output);
    } else {
        for finding in diagnose(data.path(), &lent).await {
            println!("{}: {:?}: {}", finding.topic, finding.verdict, finding.detail);
        }
        let (mut starts, mut stops) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let began = Instant::now();
            let sandbox = runtime.start(spec()).await?;
            let started = Instant::now();
            sandbox.stop().await;
            starts.push(started - began);
            stops.push(started.elapsed());
        }
        for (what, mut times) in [("start", starts), ("stop", stops)] {
            times.sort();
            println!("{what}: median {:.1?}, least {:.1?}", times[ROUNDS / 2], times[0]);
        }
    }
    runtime.remove_files("timed").await?;
    runtime.close().await;
    Ok(())
}
