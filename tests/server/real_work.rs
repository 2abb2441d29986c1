//! From a GitHub repository to a pull request, with the default image and limits and a dependency to fetch.

use serde_json::json;
use towline_testkit::{GitHub, Reply, sha256};

use crate::rig::{Rig, Site, assert_says};

fn pack(top: &str, files: &[(&str, &str)]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = folder.path().join(top).join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    std::process::Command::new("tar").args(["-cz", top]).current_dir(&folder).output().expect("this needs tar").stdout
}

/// The project's tests fail until "wrld" in `source` is mended.
async fn mend(registry: &Site, files: &[(&str, &str)], source: &str, test: &str, passed: &str) {
    let github = GitHub::start().await;
    github.add_files(files).await;
    github.require_token(Some("ghp_secret"));
    let rig = Rig::with(github.env().into_iter().chain([("TOWLINE_EGRESS_ALLOW".into(), registry.host.clone())])).await;
    rig.set_github_token("ghp_secret").await.unwrap();
    for reply in [
        Reply::new().bash(test),
        Reply::new().tool("edit_file", json!({"path": source, "old": "wrld", "new": "world"})).bash(test),
        Reply::new().bash("git commit -qam 'Mend the greeting' && git push"),
        Reply::new().tool("pull_request", json!({"title": "Mend the greeting"})),
    ] {
        rig.model.script(reply);
    }
    let id =
        rig.finish(json!({"task": "Make the test pass, and open a pull request.", "repository": "acme/shop"})).await;
    let results = rig.model.request(4).await.tool_results();
    assert_says(&results[0], &["hello wrld", "[exit code"]);
    assert_says(&results[2], &[passed]);
    assert!(
        results[1..].iter().all(|result| !result.contains("[exit code") && !result.contains("refused")),
        "{results:?}"
    );
    let opened = rig.pull_request(id).await.unwrap();
    assert_eq!((opened.state.as_str(), opened.base.as_str()), ("open", "main"));
    assert_eq!(github.git(&["diff", "--name-only", "main", &opened.branch]).await, source);
}

#[tokio::test]
#[ignore = "needs tar, cargo and a C compiler on PATH"]
async fn a_rust_project_is_mended() {
    let registry = Site::start().await;
    let manifest = |name| format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nedition = \"2021\"\n");
    let source = r#"pub fn greet(who: &str) -> String { format!("hello {who}") }"#;
    let package = pack("greeting-1.0.0", &[("Cargo.toml", &manifest("greeting")), ("src/lib.rs", source)]);
    let checksum = sha256(&package).replace("sha256:", "");
    let entry = json!({"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum});
    registry.serve("/index/gr/ee/greeting", entry.to_string());
    let download = registry.serve("/greeting.crate", package).replace("greeting", "{crate}");
    let index = registry.serve("/index/config.json", json!({"dl": download}).to_string()).replace("config.json", "");
    let files: [(&str, &str); 4] = [
        (".gitignore", "target\nCargo.lock\n"),
        (".cargo/config.toml", &format!("[registries.local]\nindex = \"sparse+{index}\"\n")),
        ("Cargo.toml", &(manifest("shop") + "[dependencies]\ngreeting = { version = \"1\", registry = \"local\" }\n")),
        ("src/lib.rs", r#"#[test] fn greets() { assert_eq!(greeting::greet("wrld"), "hello world"); }"#),
    ];
    mend(&registry, &files, "src/lib.rs", "cargo test", "1 passed").await;
    assert!(registry.asked().contains(&"/greeting.crate".into()));
}

#[tokio::test]
#[ignore = "needs tar, Node.js and npm on PATH"]
async fn a_node_project_is_mended() {
    let registry = Site::start().await;
    let mut version = json!({"name": "greeting", "version": "1.0.0"});
    let source = "module.exports = (who) => `hello ${who}`;";
    let package = pack("package", &[("package.json", &version.to_string()), ("index.js", source)]);
    version["dist"] = json!({"tarball": registry.serve("/greeting.tgz", package)});
    let document = json!({"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    registry.serve("/greeting", document.to_string());
    let files: [(&str, &str); 4] = [
        (".gitignore", "node_modules\npackage-lock.json\n"),
        (".npmrc", &format!("registry=http://{}/\naudit=false\nupdate-notifier=false\n", registry.host)),
        ("package.json", r#"{"dependencies": {"greeting": "1"}, "scripts": {"test": "node --test"}}"#),
        ("test.js", r#"require("assert").equal(require("greeting")("wrld"), "hello world");"#),
    ];
    mend(&registry, &files, "test.js", "npm install && npm test", "pass 1").await;
    assert!(registry.asked().contains(&"/greeting.tgz".into()));
}
