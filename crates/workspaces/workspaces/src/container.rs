//! What a sandbox is asked to be, checked against what its account is granted.

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use towline_accounts::Caller;
use towline_egress::{HostList, Reach};
use towline_refusal::{Result, invalid, unavailable};
use towline_runtime::{Files, HostView, PATH_FIRST, Spec};
use towline_store::Store;
use towline_wire::api::{Mount, Slug};
use towline_wire::endpoint::{DEFAULT_DISK_BYTES, DEFAULT_MEMORY_BYTES, Image, Network};

/// Where programs in a sandbox find the caller's database. The caller does the real login.
pub const DATABASE_URL: &str = "postgres://towline@127.0.0.1:81/towline?sslmode=disable";

/// For all the variables that are asked for, but not those that Towline adds. The kernel refuses to run a program with
/// a single longer one.
const ENV_BYTES_MAX: usize = 128 << 10;

/// What a workspace's sandboxes are made of. It is stored, so a change of shape needs a migration.
#[derive(Clone, Serialize, Deserialize)]
pub struct Container {
    pub image: Image,
    /// What `image` stood for at the first start. The sandbox's files lie over that, whatever the name means later.
    pub digest: Option<String>,
    /// That image's entrypoint, if it is on an engine, where `digest` is a whole reference.
    #[serde(default)]
    pub entrypoint: Vec<String>,
    pub mounts: Vec<Mount>,
    pub memory: u64,
    pub disk: u64,
    pub env: BTreeMap<String, String>,
    pub network: Network,
    /// Only on the embedded runtime's `host`.
    pub brought: Option<Brought>,
    /// What goes in front of `PATH`, unless `env` sets that.
    #[serde(default)]
    pub path_first: Vec<String>,
}

/// What has come from a working tree on the server's machine.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Brought {
    pub working_tree: PathBuf,
    /// From that tree.
    pub paths: Vec<String>,
    /// The name of their copy, unless there are none.
    pub copy: Option<String>,
    /// The installations of Python that virtual environments among them were made from.
    pub interpreters: Vec<PathBuf>,
    /// For the user and the model.
    pub remarks: Vec<String>,
}

/// Every agent's.
pub(crate) fn all(store: &Store) -> impl Stream<Item = Result<Container>> {
    #[derive(Deserialize)]
    struct AgentSpec {
        container: Container,
    }
    store.agent_specs().map(|spec| Ok(serde_json::from_str::<AgentSpec>(&spec?).map_err(unavailable)?.container))
}

/// What a run and a start both ask of a container.
pub struct ContainerRequest {
    pub image: Option<Image>,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    pub env: Option<BTreeMap<String, String>>,
    pub network: Option<Network>,
    pub mounts: Vec<Mount>,
}

fn within_grant(name: &str, asked: Option<u64>, default: u64, granted: Option<u64>) -> Result<u64> {
    let granted = granted.unwrap_or(u64::MAX);
    match asked.unwrap_or(default.min(granted)) {
        bytes if bytes <= granted => Ok(bytes),
        _ => {
            Err(Slug::Forbidden
                .because(format!("ask for at most {granted} bytes of {name}, or ask the owner for more")))
        }
    }
}

impl Container {
    pub fn new(caller: &Caller, asked: ContainerRequest) -> Result<Self> {
        let grants = caller.grants.as_deref();
        let container = Self {
            image: asked.image.unwrap_or_else(Image::host),
            digest: None,
            entrypoint: Vec::new(),
            mounts: asked.mounts,
            memory: within_grant("memory", asked.memory, DEFAULT_MEMORY_BYTES, grants.map(|grants| grants.memory))?,
            disk: within_grant("disk", asked.disk, DEFAULT_DISK_BYTES, grants.map(|grants| grants.disk))?,
            env: asked.env.unwrap_or_default(),
            network: asked.network.unwrap_or(Network::Public),
            brought: None,
            path_first: Vec::new(),
        };
        if container.is_on_host() && grants.is_some_and(|grants| !grants.host) {
            return Err(Slug::Forbidden.because("name an image, or ask the owner to grant you the image `host`"));
        }
        if !container.mounts.is_empty() {
            caller.require_owner("mount the server's folders")?;
        }
        if container.env.iter().map(|(name, value)| name.len() + value.len() + "=\0".len()).sum::<usize>()
            > ENV_BYTES_MAX
        {
            return Err(invalid(format!("the variables take more than {} KiB", ENV_BYTES_MAX >> 10)));
        }
        container.reach()?;
        container.spec("unstarted".into(), Files::Fresh)?.check().map_err(invalid)?;
        Ok(container)
    }

    pub fn is_on_host(&self) -> bool {
        matches!(&self.image, Image::Server { name, .. } if name == "host")
    }

    pub fn reach(&self) -> Result<Reach> {
        Ok(match &self.network {
            Network::Public => Reach::Public,
            Network::None => Reach::None,
            Network::Hosts(hosts) => Reach::Hosts(HostList::parse(hosts).map_err(invalid)?),
        })
    }

    /// The part of a sandbox's spec that needs nothing but this.
    pub(crate) fn spec(&self, name: String, files: Files) -> Result<Spec> {
        let mounts = self.mounts.iter().map(|Mount { source, target }| {
            towline_runtime::Mount::folder(source.as_ref(), target.as_ref().unwrap_or(source).as_ref()).map_err(invalid)
        });
        let has_first = !self.path_first.is_empty() && !self.env.contains_key("PATH");
        let path_first = has_first.then(|| (PATH_FIRST.to_owned(), self.path_first.join(":")));
        Ok(Spec {
            name,
            files,
            fence: 0,
            memory_bytes: self.memory,
            disk_bytes: self.disk,
            env: self.env.clone().into_iter().chain(path_first).collect(),
            image: towline_runtime::Image::Host(HostView::default()),
            mounts: mounts.collect::<Result<_>>()?,
        })
    }
}
