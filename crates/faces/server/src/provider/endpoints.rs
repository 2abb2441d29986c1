//! What each endpoint does with its scope.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use towline_accounts::Caller;
use towline_agents::{Host, Joined};
use towline_wire::endpoint::{self, Availability, Endpoint, PROTOCOL_VERSION};
use towline_wire::volume::Reported;
use towline_wire::{Answer, Done, Failure};

use super::channels::{self, Incoming};
use super::scope::{Opened, Scope};

/// A stop that arrives while the container is starting is served once it has started, unless that takes this much
/// longer.
const EARLY_STOP_WAIT_MAX: Duration = Duration::from_secs(1);

fn json(value: &impl serde::Serialize) -> Bytes {
    Answer(Ok(serde_json::to_vec(value).expect("it has string keys").into())).encode()
}

/// The response that carries an error on that endpoint. `Version` has no error form, so it is simply answered.
pub(super) fn refusal(endpoint: &Endpoint, failure: Failure) -> Bytes {
    match endpoint {
        Endpoint::Version => PROTOCOL_VERSION.into(),
        Endpoint::CreateVolume { .. } | Endpoint::DeleteVolume { .. } => Done(Err(failure)).encode(),
        _ => Answer(Err(failure)).encode(),
    }
}

/// Returns when only the scope's finish is left to send.
pub(super) async fn serve(
    host: &Host,
    caller: &Caller,
    endpoint: Endpoint,
    scope: &Arc<Scope>,
    opened: mpsc::UnboundedReceiver<Opened>,
) {
    let response = match endpoint {
        Endpoint::Run(run) => {
            let wants = Wants { postgres: true, mcp: true, vault: true };
            return join(scope, host.containers.run(caller, &run), wants, opened).await;
        }
        Endpoint::Attach(attach) => {
            let wants = Wants { postgres: attach.postgres == Some(true), mcp: attach.mcp == Some(true), vault: false };
            return join(scope, async { Ok(host.containers.attach(caller, &attach.id).await?) }, wants, opened).await;
        }
        Endpoint::ListVolumes => Reported(host.volumes.list(caller).await.map_err(Failure::from)).encode(),
        Endpoint::VolumeCapacity => Reported(host.volumes.capacity(caller).await.map_err(Failure::from)).encode(),
        Endpoint::CreateVolume { name, bytes } => {
            Done(host.volumes.create(caller, name, bytes).await.map_err(Failure::from)).encode()
        }
        Endpoint::DeleteVolume { name } => {
            Done(host.volumes.delete(caller, &name).await.map_err(Failure::from)).encode()
        }
        Endpoint::CheckImage(image) if host.images.has(caller, &image).await => json(&Availability::Available),
        Endpoint::CheckImage(_) => json(&Availability::Unavailable),
        Endpoint::Version => PROTOCOL_VERSION.into(),
        _ => return,
    };
    scope.respond(response).await;
}

/// Which of the container's requests the scope takes.
struct Wants {
    postgres: bool,
    mcp: bool,
    vault: bool,
}

async fn join(
    scope: &Arc<Scope>,
    joining: impl Future<Output = Result<Joined, Failure>>,
    wants: Wants,
    opened: mpsc::UnboundedReceiver<Opened>,
) {
    let given_up = async {
        scope.stop.cancelled().await;
        tokio::time::sleep(EARLY_STOP_WAIT_MAX).await;
        Err(Failure::new("cancelled", "the scope was stopped before its container was up"))
    };
    let joined = match tokio::select! { joined = joining => joined, failed = given_up => failed } {
        Ok(joined) => joined,
        Err(failure) => return scope.respond(Answer(Err(failure)).encode()).await,
    };
    let (connect, connections) = mpsc::channel(1);
    let (ask, questions) = mpsc::channel(1);
    wants.postgres.then(|| joined.take_connections(connect));
    wants.mcp.then(|| joined.take_mcp(ask.clone()));
    wants.vault.then(|| joined.take_vault(ask));
    scope.respond(json(&endpoint::Joined { id: joined.id.clone() })).await;
    channels::serve(scope, &joined, Incoming { opened, connections, questions }).await;
    joined.leave().await;
}
