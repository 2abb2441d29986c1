//! Follows a new pod until its proxy answers, or until there is a cause to give.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::PodStatus;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use towline_sandbox::Error;

use super::{Cluster, failed};
use crate::engine::{Result, Thing, pause};
use crate::handshake::{self, PORT, WORD_BYTES};

/// For a connection to open.
const DIAL_WAIT: Duration = Duration::from_secs(2);
/// How long a running pod may be out of reach. Network policies take a moment to follow a new pod.
const REACH_WAIT: Duration = Duration::from_secs(30);
/// The reasons for which a container waits when all is well.
const ON_ITS_WAY: [&str; 2] = ["ContainerCreating", "PodInitializing"];

enum Stage {
    Unscheduled(String),
    Coming,
    Running,
    Failed(String),
}

pub(super) async fn connect(cluster: &Cluster, container: &Thing, key: &str) -> Result<TcpStream> {
    let (name, began, mut running_since) = (cluster.name(&container.labels.sandbox), Instant::now(), None);
    let refuse = |cause: String| Err(Error::Engine(format!("the sandbox's pod {cause}")));
    loop {
        let pod = cluster.pods.get_opt(&name).await.map_err(failed("get a pod"))?;
        let Some(pod) = pod.filter(|pod| pod.metadata.uid.as_ref() == Some(&container.id)) else {
            return refuse("was deleted while it started".into());
        };
        let status = pod.status.unwrap_or_default();
        let stage = stage(&status);
        match &stage {
            Stage::Failed(cause) => return refuse(format!("could not start: {cause}")),
            Stage::Unscheduled(cause) if began.elapsed() > cluster.settings.schedule_wait => {
                return refuse(format!("could not be scheduled: {cause}; make room, or raise TOWLINE_SCHEDULE_WAIT"));
            }
            _ => {}
        }
        // The proxy listens up to a second before the status says that it runs.
        if let Some(address) = status.pod_ip.and_then(|address| address.parse().ok()) {
            match dial(address, key).await {
                Ok(stream) => return Ok(stream),
                Err(error)
                    if matches!(stage, Stage::Running)
                        && running_since.get_or_insert_with(Instant::now).elapsed() > REACH_WAIT =>
                {
                    let remedy = "the server must run in the cluster, and its network policy must let the server in";
                    return refuse(format!("cannot be reached at {address}, port {PORT}: {error}; {remedy}"));
                }
                Err(_) => {}
            }
        }
        pause(began).await;
    }
}

fn stage(status: &PodStatus) -> Stage {
    let said = |reason: &Option<String>, message: &Option<String>| {
        Vec::from_iter([reason, message].into_iter().flatten().map(|text| text.trim())).join(": ")
    };
    let containers = [&status.init_container_statuses, &status.container_statuses].into_iter().flatten().flatten();
    for state in containers.filter_map(|container| container.state.as_ref()) {
        if let Some(ended) = state.terminated.as_ref().filter(|ended| ended.exit_code != 0) {
            return Stage::Failed(said(&ended.reason, &ended.message));
        }
        if let Some(waiting) = &state.waiting
            && waiting.reason.as_deref().is_some_and(|reason| !ON_ITS_WAY.contains(&reason))
        {
            return Stage::Failed(said(&waiting.reason, &waiting.message));
        }
    }
    match (status.phase.as_deref(), status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled")) {
        (Some("Failed" | "Succeeded"), _) => Stage::Failed(said(&status.reason, &status.message)),
        (Some("Running"), _) => Stage::Running,
        (_, Some(scheduled)) if scheduled.status == "True" => Stage::Coming,
        (_, Some(scheduled)) => Stage::Unscheduled(said(&None, &scheduled.message)),
        (_, None) => Stage::Unscheduled("no scheduler has looked at it".into()),
    }
}

async fn dial(address: IpAddr, key: &str) -> io::Result<TcpStream> {
    let mut stream = timeout(DIAL_WAIT, TcpStream::connect((address, PORT))).await??;
    handshake::tune(&stream)?;
    stream.write_all(handshake::password(key).as_bytes()).await?;
    let mut countersign = [0; WORD_BYTES];
    // The proxy takes the password once only, so its answer is worth a longer wait.
    timeout(REACH_WAIT, stream.read_exact(&mut countersign)).await??;
    match countersign == handshake::countersign(key).as_bytes() {
        true => Ok(stream),
        false => Err(io::Error::other("something other than its proxy answered")),
    }
}
