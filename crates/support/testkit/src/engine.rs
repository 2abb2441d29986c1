//! The container engine or the cluster that `tests/lab/run` has started. Never one of the machine's own.

use tokio::process::Command;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    /// Podman too.
    Docker,
    Kubernetes,
}

fn lab(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this test under tests/lab/run"))
}

impl Engine {
    /// What a server needs to use it as a shared runtime. The default image is BusyBox.
    pub fn variables(self) -> Vec<(String, String)> {
        let mut variables = match self {
            Self::Docker => vec![
                ("TOWLINE_RUNTIME", "docker".into()),
                ("DOCKER_HOST", lab("LAB_DOCKER_HOST")),
                ("TOWLINE_DOCKER_SHARED", "true".into()),
                ("TOWLINE_OCI_RUNTIME", std::env::var("LAB_OCI_RUNTIME").unwrap_or_default()),
            ],
            Self::Kubernetes => vec![
                ("TOWLINE_RUNTIME", "kubernetes".into()),
                ("TOWLINE_PROXY_IMAGE", lab("LAB_PROXY_IMAGE")),
                ("KUBECONFIG", lab("KUBECONFIG")),
                ("TOWLINE_NAMESPACE", "towline-sandboxes".into()),
                ("TOWLINE_STORAGE_CLASS", "lab".into()),
            ],
        };
        variables.push(("TOWLINE_DEFAULT_IMAGE", Self::image()));
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    /// The one image that the lab has.
    pub fn image() -> String {
        lab("LAB_IMAGE")
    }

    /// The lines that `docker`, `podman` or `kubectl` prints, as the operator.
    pub async fn client(self, arguments: &str) -> Vec<String> {
        let line = format!("{} {arguments}", lab("LAB_CLIENT"));
        let words = Vec::from_iter(line.split_whitespace());
        let output = Command::new(words[0]).args(&words[1..]).output().await.expect("the client runs");
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect()
    }

    /// The containers or pods of a sandbox, whether or not they run.
    pub async fn containers(self, sandbox: impl std::fmt::Display) -> Vec<String> {
        match self {
            Self::Docker => self.labelled("ps -aq --filter label=", sandbox).await,
            Self::Kubernetes => self.labelled("get pods -o name -l ", sandbox).await,
        }
    }

    /// What `list` finds under a hosted agent's name for this id, and under that of a channel client's container.
    async fn labelled(self, list: &str, id: impl std::fmt::Display) -> Vec<String> {
        let mut found = self.client(&format!("{list}towline/sandbox={id}")).await;
        found.extend(self.client(&format!("{list}towline/sandbox=transient-{id}")).await);
        found
    }

    /// Ends a sandbox's container with SIGKILL, as the loss of its machine would.
    pub async fn kill(self, sandbox: impl std::fmt::Display) {
        let container = self.containers(sandbox).await.concat();
        match self {
            Self::Docker => drop(self.client(&format!("kill {container}")).await),
            Self::Kubernetes => {
                let query = format!("get {container} -o jsonpath={{.status.containerStatuses[0].containerID}}");
                // The proxy answers before the pod's status names its container.
                let id = crate::until("the container's id", async || self.client(&query).await.pop()).await;
                let id = id.replace("containerd://", "");
                let mut ctr = Command::new("ctr");
                ctr.args(["--address", &lab("CONTAINERD_ADDRESS"), "-n", "k8s.io", "tasks", "kill", "-s", "KILL", &id]);
                assert!(ctr.status().await.expect("ctr runs").success());
            }
        }
    }

    /// A sandbox's volumes, or its persistent volume claim.
    pub async fn files(self, sandbox: impl std::fmt::Display) -> Vec<String> {
        match self {
            Self::Docker => self.labelled("volume ls -q --filter label=", sandbox).await,
            Self::Kubernetes => self.labelled("get pvc -o name -l ", sandbox).await,
        }
    }
}
