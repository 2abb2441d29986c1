//! Finds out what sandboxes are like on an engine, by starting one.

use std::path::Path;
use std::time::Duration;

use towline_embedded::{Error, Files, Finding, Lent, Spec, Verdict};
use towline_link::{End, Outcome};
use uuid::Uuid;

use crate::engine::Result;
use crate::{Identity, Kind, Runtime, Settings};

const NAME: &str = "trial";
const TRIAL_MEMORY_BYTES: u64 = 128 << 20;
const TRIAL_DISK_BYTES: u64 = 1 << 30;
const TRIAL_WAIT: Duration = Duration::from_secs(20);
const TRIAL: &str = "echo written >trial && echo written >~/trial";

fn finding(topic: &'static str, verdict: Verdict, detail: impl ToString) -> Finding {
    Finding { topic, verdict, detail: detail.to_string(), remedy: None }
}

/// Runs a command in the default image, as a deployment of its own, and removes it all again.
pub async fn diagnose(settings: &Settings, scratch: &Path) -> Vec<Finding> {
    let id = Uuid::new_v4().simple().to_string();
    let identity = Identity { deployment: format!("doctor-{id}"), incarnation: id };
    let runtime = match Runtime::open(settings, identity, scratch).await {
        Ok(runtime) => runtime,
        Err(error) => return vec![finding("engine", Verdict::Broken, error)],
    };
    let mut findings = Vec::from_iter(runtime.engine().map(|engine| finding("engine", Verdict::Good, engine)));
    match trial(&runtime).await {
        Ok(()) => {
            findings.push(finding("image", Verdict::Good, format!("commands run in {}", settings.default_image)));
            findings.push(match settings.kind == Kind::Kubernetes {
                false => finding("network", Verdict::Good, "only loopback"),
                true => {
                    finding("network", Verdict::Good, "a network policy kept the pod from connecting to this machine")
                }
            });
        }
        Err(error) => findings.push(finding("sandbox", Verdict::Broken, error)),
    }
    findings.extend(runtime.remove_files(NAME).await.err().map(|error| finding("removal", Verdict::Broken, error)));
    runtime.close().await;
    findings
}

async fn trial(runtime: &Runtime) -> Result<()> {
    let spec = Spec {
        name: NAME.into(),
        files: Files::Fresh,
        fence: 0,
        memory_bytes: TRIAL_MEMORY_BYTES,
        disk_bytes: TRIAL_DISK_BYTES,
        env: Vec::new(),
        lent: Lent::default(),
        image: None,
        mounts: Vec::new(),
        online: false,
    };
    let sandbox = runtime.start(spec, None).await?;
    let outcome = async { sandbox.link().exec(TRIAL, TRIAL_WAIT).await?.wait().await }.await;
    match outcome {
        Ok(Outcome { end: End::Exited(0), .. }) => Ok(()),
        Ok(Outcome { output, .. }) => Err(Error::Engine(format!("a command failed: {}", output.trim()))),
        Err(error) => Err(Error::Engine(format!("a command failed: {error}"))),
    }
}
