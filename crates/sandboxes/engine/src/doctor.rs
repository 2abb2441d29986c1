//! Finds out what sandboxes are like on an engine, by starting one.

use std::sync::Arc;
use std::time::Duration;

use towline_link::{End, Outcome};
use towline_runtime::{Error, Files, Finding, HostView, Identity, Image, Runtime, Spec, Verdict};
use uuid::Uuid;

use crate::engine::Result;
use crate::settings::{Kind, Settings};

const NAME: &str = "trial";
const TRIAL_MEMORY_BYTES: u64 = 128 << 20;
const TRIAL_DISK_BYTES: u64 = 1 << 30;
const TRIAL_WAIT: Duration = Duration::from_secs(20);
const TRIAL: &str = "echo written >trial && echo written >~/trial";

/// Runs a command in the default image, as a deployment of its own, and removes it all again.
pub async fn diagnose(
    settings: &Settings,
    open: impl AsyncFnOnce(Identity) -> Result<Arc<dyn Runtime>>,
) -> Vec<Finding> {
    let id = Uuid::new_v4().simple().to_string();
    let identity = Identity { deployment: format!("doctor-{id}"), incarnation: id };
    let runtime = match open(identity).await {
        Ok(runtime) => runtime,
        Err(error) => return vec![Finding::new("engine", Verdict::Broken, error)],
    };
    let mut findings =
        Vec::from_iter(runtime.engine().map(|engine| Finding::new("engine", Verdict::Good, engine.describe())));
    match trial(&*runtime).await {
        Ok(()) => {
            findings.push(Finding::new(
                "image",
                Verdict::Good,
                format!("commands run in {}", settings.default_image.reference),
            ));
            findings.push(match settings.kind == Kind::Kubernetes {
                false => Finding::new("network", Verdict::Good, "only loopback"),
                true => Finding::new(
                    "network",
                    Verdict::Good,
                    "a network policy kept the pod from connecting to this machine",
                ),
            });
        }
        Err(error) => findings.push(Finding::new("sandbox", Verdict::Broken, error)),
    }
    findings
        .extend(runtime.remove_files(NAME).await.err().map(|error| Finding::new("removal", Verdict::Broken, error)));
    runtime.close().await;
    findings
}

async fn trial(runtime: &dyn Runtime) -> Result<()> {
    let spec = Spec {
        name: NAME.into(),
        files: Files::Fresh,
        fence: 0,
        memory_bytes: TRIAL_MEMORY_BYTES,
        disk_bytes: TRIAL_DISK_BYTES,
        env: Vec::new(),
        image: Image::Host(HostView::default()),
        mounts: Vec::new(),
    };
    let sandbox = runtime.start(spec).await?;
    let outcome = async { sandbox.link().exec(TRIAL, TRIAL_WAIT).await?.wait().await }.await;
    match outcome {
        Ok(Outcome { end: End::Exited(0), .. }) => Ok(()),
        Ok(Outcome { output, .. }) => Err(Error::Engine(format!("a command failed: {}", output.trim()))),
        Err(error) => Err(Error::Engine(format!("a command failed: {error}"))),
    }
}
