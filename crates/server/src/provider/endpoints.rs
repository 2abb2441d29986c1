//! What each endpoint does with its scope.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use towline_hosted::{Caller, Host};
use towline_wire::endpoint::{self, Endpoint, PROTOCOL_VERSION};
use towline_wire::{Answer, Failure};

use super::channels::{self, Opened};
use super::scope::Scope;

/// A stop that comes before the id is served after it, unless the start takes this much longer.
const EARLY_STOP_WAIT_MAX: Duration = Duration::from_secs(1);

/// The one response of an endpoint that has nothing to wait for.
pub(super) fn at_once(endpoint: &Endpoint) -> Option<Bytes> {
    matches!(endpoint, Endpoint::Version).then(|| PROTOCOL_VERSION.into())
}

/// Returns when only the scope's finish is left to send.
pub(super) async fn serve(
    host: &Host,
    caller: &Caller,
    endpoint: Endpoint,
    scope: &Arc<Scope>,
    opened: mpsc::UnboundedReceiver<Opened>,
) {
    let joining = async {
        match &endpoint {
            Endpoint::Run(run) => Some(host.run(caller, run).await.map(|joined| (joined, true))),
            Endpoint::Attach(attach) => {
                let joined = host.attach(caller, &attach.id).await.map_err(Failure::from);
                Some(joined.map(|joined| (joined, attach.postgres == Some(true))))
            }
            _ => None,
        }
    };
    let given_up = async {
        scope.stop.cancelled().await;
        tokio::time::sleep(EARLY_STOP_WAIT_MAX).await;
        Some(Err(Failure::new("cancelled", "the scope was stopped before its container was up")))
    };
    match tokio::select! { joined = joining => joined, failed = given_up => failed } {
        None => {}
        Some(Err(failure)) => scope.respond(Answer(Err(failure)).encode()).await,
        Some(Ok((joined, postgres))) => {
            let connections = postgres.then(|| joined.take_connections());
            let id = serde_json::to_vec(&endpoint::Joined { id: joined.id.clone() }).expect("an id serializes");
            scope.respond(Answer(Ok(id.into())).encode()).await;
            channels::serve(scope, &joined, opened, connections).await;
            joined.leave().await;
        }
    }
}
