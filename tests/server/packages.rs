//! Of the user's package caches, an agent gets what is public and what its project's lock files name.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;
use towline_client::wire::api::AgentId;
use towline_testkit::{Sleeper, sha256};

use crate::rig::{Rig, Site, assert_says, http_command};

/// A user's files, which a sandbox's root can read.
struct Desk(TempDir);

impl Desk {
    fn new() -> Desk {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        Desk(folder)
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn write(&self, relative: &str, text: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), text).unwrap();
    }

    /// What leads cargo and Go to the caches here. Any programs in `bin` come first.
    fn variables(&self) -> [(&'static str, String); 3] {
        let path = |relative| self.path(relative).display().to_string();
        let search_path = format!("{}:{}", path("bin"), std::env::var("PATH").unwrap());
        [("CARGO_HOME", path("cargo")), ("GOPATH", path("go")), ("PATH", search_path)]
    }

    fn sh(&self, script: &str) {
        let mut shell = Command::new("bash");
        let ran = shell.args(["-ec", script]).current_dir(self.0.path()).envs(self.variables()).output().unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    }

    /// An idle agent on the folder `project`.
    async fn agent(&self, rig: &Rig, network: &str) -> AgentId {
        self.sh(&format!("cd project; {COMMIT}"));
        rig.finish(json!({"task": "true", "model": "shell", "repository": self.path("project"), "network": network}))
            .await
    }
}

const COMMIT: &str = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m x";

fn cargo_lock(name: &str, checksum: &str) -> String {
    format!("[[package]]\r\nname = \"{name}\"\r\nversion = \"1.0.0\"\r\nchecksum = \"{checksum}\"\r\n")
}

#[tokio::test]
async fn private_packages_come_only_by_the_checksums_in_the_project_as_it_was_given() {
    let desk = Desk::new();
    let modules = "go/pkg/mod/cache/download";
    for (name, digit) in [("used", "1"), ("guessed", "2"), ("later", "3")] {
        let registry = "corp.example-0123456789abcdef";
        let entry = format!("\u{3}\0etag\01.0.0\0{}\0", json!({"vers": "1.0.0", "cksum": digit.repeat(64)}));
        desk.write(&format!("cargo/registry/index/{registry}/.cache/{}/{}/{name}", &name[..2], &name[2..4]), &entry);
        desk.write(&format!("cargo/registry/cache/{registry}/{name}-1.0.0.crate"), &format!("PACKAGE crate {name}\n"));
        desk.write(&format!("{modules}/!corp/{name}/@v/v1.0.0.zip"), &format!("PACKAGE module {name}\n"));
        desk.write(&format!("{modules}/!corp/{name}/@v/v1.0.0.ziphash"), &format!("h1:{digit}"));
    }
    desk.write(&format!("{modules}/open/@v/v1.0.0.zip"), "PACKAGE public\n");
    desk.write(&format!("{modules}/open/@v/list"), "v1.0.0\nv1.1.0\n");
    desk.write(&format!("{modules}/sumdb/sum.golang.org/lookup/open@v1.0.0"), "");
    desk.write("bin/cargo", "");
    desk.write("bin/go", "");
    desk.write(
        "project/deep/Cargo.lock",
        &(cargo_lock("used", &"1".repeat(64)) + &cargo_lock("guessed", &"0".repeat(64))),
    );
    desk.write("project/go.sum", "\u{feff}Corp/used v1.0.0 h1:1\r\nCorp/guessed v1.0.0 h1:0\r\n");
    let rig = Rig::with(desk.variables()).await;
    let id = desk.agent(&rig, "none").await;

    let search = format!("grep -rhs ^PACKAGE ~ {} | sort", desk.0.path().display());
    let expected = "PACKAGE crate used\nPACKAGE module used\n";
    assert_eq!(rig.sh(id, &search).await, expected);
    let get = async |path: &str| rig.sh(id, &http_command(80, &format!("GET /go/{path}"), "")).await;
    assert_says(get("open/@v/v1.0.0.zip").await, &["200", "PACKAGE public"]);
    assert!(get("open/@v/list").await.ends_with("\r\n\r\nv1.0.0\n"));
    assert_says(get("%21corp/later/@v/v1.0.0.zip").await, &["404"]);
    assert_says(get("open/@v/v1.0.0/../../../%21corp/later/@v/v1.0.0.zip").await, &["404"]);

    let sleeper = Sleeper::unique();
    let lock = cargo_lock("later", &"3".repeat(64)).replace("\r\n", "\\n");
    rig.sh(id, &format!("printf '{lock}' >Cargo.lock; echo Corp/later v1.0.0 h1:3 >>go.sum; {} &", sleeper.command()))
        .await;
    sleeper.started().await;
    rig.stop(id).await.unwrap();
    assert!(!sleeper.is_running());
    assert_eq!(rig.sh(id, &search).await, expected);
}

/// Publishes a crate with one function in the sparse registry at `/REGISTRY/`, whose index URL it gives.
fn publish(desk: &Desk, site: &Site, registry: &str, name: &str) -> String {
    let folder = format!("{name}-1.0.0");
    desk.write(&format!("{folder}/Cargo.toml"), &format!("[package]\nname = '{name}'\nversion = '1.0.0'\n"));
    desk.write(&format!("{folder}/src/lib.rs"), &format!("pub fn name() -> &'static str {{ \"{name}\" }}"));
    desk.sh(&format!("tar czf {folder}.crate {folder}"));
    let archive = fs::read(desk.path(&format!("{folder}.crate"))).unwrap();
    let checksum = sha256(&archive).replace("sha256:", "");
    let release = json!({"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum});
    site.serve(&format!("/{registry}/{}/{}/{name}", &name[..2], &name[2..4]), release.to_string());
    site.serve(&format!("/files/{name}/1.0.0/download"), archive);
    site.serve(&format!("/{registry}/config.json"), json!({"dl": site.serve("/files", "")}).to_string());
    format!("sparse+{}", site.serve(&format!("/{registry}/"), ""))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a cargo that rustup installed for this user"]
async fn cargo_builds_offline_with_a_mirror_and_a_private_registry_on_one_host() {
    let desk = Desk::new();
    let site = Site::start().await;
    publish(&desk, &site, "mirror", "spare");
    publish(&desk, &site, "corp", "unused");
    let mirror = publish(&desk, &site, "mirror", "open");
    let corp = publish(&desk, &site, "corp", "used");
    let config = format!(
        "source.crates-io.replace-with = 'm'\nsource.m.registry = '{mirror}'\nregistries.corp.index = '{corp}'\n"
    );
    desk.write("cargo/config.toml", &config);
    desk.write("project/.cargo/config.toml", &config);
    for (project, public, private) in [("project", "open", "used"), ("other", "spare", "unused")] {
        let dependencies =
            format!("[dependencies]\n{public} = '1'\n{private} = {{ version = '1', registry = 'corp' }}\n");
        desk.write(
            &format!("{project}/Cargo.toml"),
            &format!("[package]\nname = 'p'\nedition = '2021'\n{dependencies}"),
        );
        desk.write(&format!("{project}/src/main.rs"), "fn main() { println!(\"{} {}\", open::name(), used::name()) }");
        tokio::task::block_in_place(|| desk.sh(&format!("cd {project}; cargo fetch")));
    }
    let rustup_proxies = Path::new(env!("CARGO_HOME")).join("bin").display().to_string();
    let rig = Rig::with(desk.variables().into_iter().chain([("TOWLINE_LEND", rustup_proxies)])).await;
    for network in ["none", "public"] {
        let id = desk.agent(&rig, network).await;
        assert_eq!(rig.sh(id, "cargo run -q").await, "open used\n");
        let crates = rig.sh(id, "find ~/.cargo/registry/{index,cache} -name '*spare*' -printf '%f\\n' -o -name '*unused*' -print | sort").await;
        assert_eq!(crates, "spare\nspare-1.0.0.crate\n");
    }
    let stranger = rig.shell("cat ~/.cargo/registry/index/*/config.json; ls ~/.cargo/registry/cache/*").await;
    assert_says(rig.results(stranger).await.concat(), &["No such file", "\nopen-1.0.0.crate\nspare-1.0.0.crate\n"]);
}

#[tokio::test]
#[ignore = "needs Go"]
async fn go_builds_offline_with_private_modules_and_can_add_a_public_one() {
    let desk = Desk::new();
    for name in ["Used", "unused", "open"] {
        desk.write(&format!("{name}/go.mod"), &format!("module corp.example/{name}\n"));
        desk.write(&format!("{name}/lib.go"), &format!("package {name}\nconst Name = \"{name}\"\n"));
        let versions = format!("proxy/corp.example/{}/@v", name.replace('U', "!u"));
        desk.write(&format!("{versions}/v1.0.0.info"), r#"{"Version": "v1.0.0"}"#);
        let archive = format!("git archive --prefix=corp.example/{name}@v1.0.0/ -o '../{versions}/v1.0.0.zip' HEAD");
        desk.sh(&format!("cd {name}; {COMMIT}; {archive}; cp go.mod '../{versions}/v1.0.0.mod'"));
    }
    desk.write("project/go.mod", "module project\n");
    desk.write("project/main.go", "package main\nimport \"corp.example/Used\"\nfunc main() { println(Used.Name) }\n");
    desk.sh("export GOPROXY=file://$PWD/proxy GOSUMDB=off GOFLAGS=-modcacherw GOCACHE=$PWD/cache
        go mod download corp.example/{unused,open}@v1.0.0; cd project; go get corp.example/Used@v1.0.0");
    desk.write("go/pkg/mod/cache/download/sumdb/sum.golang.org/lookup/corp.example/open@v1.0.0", "");
    let rig = Rig::with(desk.variables()).await;
    let id = desk.agent(&rig, "none").await;
    assert_eq!(rig.sh(id, "go build && ./project").await, "Used\n");
    assert_says(rig.sh(id, "go get corp.example/open").await, &["added corp.example/open v1.0.0"]);
    assert_says(rig.sh(id, "go mod download corp.example/unused@v1.0.0").await, &["404"]);
}
