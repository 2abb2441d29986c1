//! Hears that a server's lists have changed. An older server just says so, and a newer one must be subscribed to.

use std::time::Duration;

use rmcp::model::{ClientConfig, Implementation, ProtocolVersion, ServerNotification, SubscriptionFilter};
use rmcp::service::{NotificationContext, Subscription};
use rmcp::{ClientHandler, Peer, RoleClient};
use tokio::sync::broadcast;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
const RESOURCES_CHANGED: &str = "notifications/resources/list_changed";

const SUBSCRIBE_WAIT_MAX: Duration = Duration::from_secs(30);
/// After a subscription has ended or was refused.
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(10);

/// Sends on the method of each notification.
#[derive(Clone)]
pub struct ChangeListener(pub broadcast::Sender<&'static str>);

impl ClientHandler for ChangeListener {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        config.client_info = Implementation::new("towline", env!("CARGO_PKG_VERSION"));
        config
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        let _ = self.0.send(TOOLS_CHANGED);
    }

    async fn on_resource_list_changed(&self, _: NotificationContext<RoleClient>) {
        let _ = self.0.send(RESOURCES_CHANGED);
    }
}

impl ChangeListener {
    /// Listens until the handle is dropped. `None` if the server needs no subscription, or offers none.
    pub async fn subscribe(self, peer: Peer<RoleClient>) -> Option<AbortOnDropHandle<()>> {
        let info = peer.peer_info().filter(|info| !info.protocol_version.has_initialize())?;
        let mut filter = SubscriptionFilter::new();
        filter.tools_list_changed = info.capabilities.tools.as_ref().and_then(|tools| tools.list_changed);
        filter.resources_list_changed = info.capabilities.resources.as_ref().and_then(|list| list.list_changed);
        if filter.tools_list_changed != Some(true) && filter.resources_list_changed != Some(true) {
            return None;
        }
        let mut subscription = listen(&peer, &filter).await;
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            while !peer.is_transport_closed() {
                if let Some(subscription) = subscription {
                    self.pass_on(subscription).await;
                }
                tokio::time::sleep(RESUBSCRIBE_PAUSE).await;
                subscription = listen(&peer, &filter).await;
                // A change between two subscriptions is never told.
                if subscription.is_some() {
                    let _ = self.0.send(TOOLS_CHANGED);
                    let _ = self.0.send(RESOURCES_CHANGED);
                }
            }
        })))
    }

    async fn pass_on(&self, mut subscription: Subscription) {
        while let Ok(Some(notification)) = subscription.next().await {
            let _ = self.0.send(match notification {
                ServerNotification::ToolListChangedNotification(_) => TOOLS_CHANGED,
                ServerNotification::ResourceListChangedNotification(_) => RESOURCES_CHANGED,
                _ => continue,
            });
        }
    }
}

async fn listen(peer: &Peer<RoleClient>, filter: &SubscriptionFilter) -> Option<Subscription> {
    timeout(SUBSCRIBE_WAIT_MAX, peer.listen(filter.clone())).await.ok()?.ok()
}
