//! Follows a new pod until its proxy answers, or until there is a cause to give.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::PodStatus;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, timeout};
use tokio_rustls::client::TlsStream;
use towline_engine::handshake::{self, PORT};
use towline_engine::inside::UNKNOWN_ARGUMENTS;
use towline_engine::isolation::{self, Report};
use towline_engine::pull_failure::is_transient;
use towline_engine::tls::KeyPair;
use towline_engine::{Resource, Result, pause};
use towline_runtime::Error;

use super::objects::{CONTAINER, INIT_CONTAINER};
use super::{Cluster, failed};

/// For a connection to open.
const DIAL_WAIT: Duration = Duration::from_secs(2);
/// How long a running container may be out of reach. Network policies take a moment to follow a new pod.
const REACH_WAIT: Duration = Duration::from_secs(30);
/// For the kubelet to report a container that already runs.
const STATUS_WAIT: Duration = Duration::from_secs(60);
/// The reasons for which a container waits when all is well.
const ON_ITS_WAY: [&str; 2] = ["ContainerCreating", "PodInitializing"];
/// Failing pulls are waited out for this fraction of the time that a start may take, so that their cause is reported.
const PULL_WAIT_DIVISOR: u32 = 2;

#[derive(Debug, PartialEq)]
enum Stage {
    Unscheduled(String),
    Coming,
    /// The kubelet will try again. Before Kubernetes 1.32, it does not repeat the cause while it backs off.
    PullFailing(Option<String>),
    /// Its init container or its proxy runs.
    Running,
    Failed(String),
}

pub(super) async fn connect(cluster: &Cluster, container: &Resource, key: &str) -> Result<TlsStream<TcpStream>> {
    let name = cluster.name(&container.labels.sandbox);
    let began = Instant::now();
    let refuse = |cause: String| Err(Error::Engine(format!("the sandbox's pod {cause}")));
    let mut pull_failure = "ImagePullBackOff".to_owned();
    let mut unreachable_since = None;
    // What the init container must fail to reach.
    let mut probe: Option<TcpListener> = None;
    loop {
        let pod = cluster.pods.get_opt(&name).await.map_err(failed("get a pod"))?;
        let Some(pod) = pod.filter(|pod| pod.metadata.uid.as_ref() == Some(&container.id)) else {
            return refuse("was deleted while it started".into());
        };
        let status = pod.status.unwrap_or_default();
        let stage = stage(&status);
        match &stage {
            Stage::Failed(cause) if cause.contains(UNKNOWN_ARGUMENTS) => {
                return refuse("has another version's proxy: set TOWLINE_PROXY_IMAGE to the server's own image".into());
            }
            Stage::Failed(cause) => return refuse(format!("could not start: {cause}")),
            Stage::Unscheduled(cause) if began.elapsed() > cluster.settings.schedule_wait => {
                return refuse(format!("could not be scheduled: {cause}; make room, or raise TOWLINE_SCHEDULE_WAIT"));
            }
            Stage::PullFailing(cause) => {
                pull_failure = cause.clone().unwrap_or(pull_failure);
                if began.elapsed() > cluster.settings.start_wait / PULL_WAIT_DIVISOR {
                    return refuse(format!("could not pull its image: {pull_failure}"));
                }
            }
            _ => {}
        }
        // A container listens up to a second before the status says that it runs.
        if let Some(address) = status.pod_ip.as_ref().and_then(|address| address.parse().ok()) {
            let offered = probe.as_ref().and_then(|probe| probe.local_addr().ok());
            let reached = match report(&status) {
                None if probe.is_some() => Ok(()),
                None => async { isolation::offer(dial(address).await?).await }.await.map(|it| probe = Some(it)),
                Some(report) if Some(report.unreachable) != offered => {
                    return refuse("checked its isolation against another address than the server's".into());
                }
                Some(report) => match open_link(address, key, &report).await {
                    Ok(link) => return Ok(link),
                    Err(error) => Err(error),
                },
            };
            match reached {
                Err(error) if stage == Stage::Running => {
                    if unreachable_since.get_or_insert_with(Instant::now).elapsed() > REACH_WAIT {
                        let remedy =
                            "the server must run in the cluster, and its network policy must let the server in";
                        return refuse(format!("cannot be reached at {address}, port {PORT}: {error}; {remedy}"));
                    }
                }
                _ => unreachable_since = None,
            }
        }
        pause(began).await;
    }
}

/// The image that the node has started a running sandbox from. The status gives it a moment after the proxy answers.
pub(super) async fn image_id(cluster: &Cluster, sandbox: &str) -> Result<String> {
    let began = Instant::now();
    while began.elapsed() < STATUS_WAIT {
        let pod = cluster.pods.get(&cluster.name(sandbox)).await.map_err(failed("get a pod"))?;
        let mut statuses = pod.status.and_then(|status| status.container_statuses).into_iter().flatten();
        if let Some(status) = statuses.find(|status| status.name == CONTAINER && !status.image_id.is_empty()) {
            // cri-dockerd puts a scheme such as `docker-pullable://` before it.
            return Ok(status.image_id.rsplit("://").next().unwrap_or_default().to_owned());
        }
        pause(began).await;
    }
    Err(Error::Engine(format!("the sandbox's pod did not report its image within {STATUS_WAIT:?}: check its node")))
}

/// What the init container said, once it has succeeded.
fn report(status: &PodStatus) -> Option<Report> {
    let own = status.init_container_statuses.iter().flatten().find(|container| container.name == INIT_CONTAINER)?;
    let ended = own.state.as_ref()?.terminated.as_ref().filter(|ended| ended.exit_code == 0)?;
    serde_json::from_str(ended.message.as_ref()?).ok()
}

fn stage(status: &PodStatus) -> Stage {
    let said = |reason: &Option<String>, message: &Option<String>| {
        Vec::from_iter([reason, message].into_iter().flatten().map(|text| text.trim())).join(": ")
    };
    let containers = [&status.init_container_statuses, &status.container_statuses].into_iter().flatten().flatten();
    let mut is_running = false;
    for state in containers.filter_map(|container| container.state.as_ref()) {
        if let Some(ended) = state.terminated.as_ref().filter(|ended| ended.exit_code != 0) {
            return Stage::Failed(said(&ended.reason, &ended.message));
        }
        if let Some(waiting) = &state.waiting
            && waiting.reason.as_deref().is_some_and(|reason| !ON_ITS_WAY.contains(&reason))
        {
            let cause = said(&waiting.reason, &waiting.message);
            return match waiting.reason.as_deref() {
                Some("ImagePullBackOff") if !cause.contains("ErrImagePull") => Stage::PullFailing(None),
                Some("ErrImagePull" | "ImagePullBackOff") if is_transient(&cause) => Stage::PullFailing(Some(cause)),
                Some("RegistryUnavailable") => Stage::PullFailing(Some(cause)),
                _ => Stage::Failed(cause),
            };
        }
        is_running |= state.running.is_some();
    }
    match (status.phase.as_deref(), status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled")) {
        (Some("Failed" | "Succeeded"), _) => Stage::Failed(said(&status.reason, &status.message)),
        _ if is_running => Stage::Running,
        (_, Some(scheduled)) if scheduled.status == "True" => Stage::Coming,
        (_, Some(scheduled)) => Stage::Unscheduled(said(&None, &scheduled.message)),
        (_, None) => Stage::Unscheduled("no scheduler has looked at it".into()),
    }
}

async fn dial(address: IpAddr) -> io::Result<TcpStream> {
    let stream = timeout(DIAL_WAIT, TcpStream::connect((address, PORT))).await??;
    handshake::tune(&stream)?;
    Ok(stream)
}

async fn open_link(address: IpAddr, key: &str, report: &Report) -> io::Result<TlsStream<TcpStream>> {
    let stream = dial(address).await?;
    let tls = KeyPair::from_secret(key).connector(&report.fingerprint)?;
    // The proxy admits the server once only, so its answer is worth a longer wait.
    timeout(REACH_WAIT, tls.connect(address.into(), stream)).await?
}
