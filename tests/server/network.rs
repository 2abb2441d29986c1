//! What a sandbox reaches through the gateway. Every address here is a server of the test's own.

use serde_json::json;
use towline_testkit::{GitHub, Reply};

use crate::rig::{Inside, Rig, Site, assert_says, http_command};

fn fetch(url: &str) -> String {
    http_command(82, &format!("GET {url}"), "")
}

#[tokio::test]
async fn a_private_server_is_refused_and_the_model_and_the_user_are_told_which() {
    let rig = Rig::new().await;
    let site = Site::start().await;
    let url = site.serve("/page", "the page");
    let port = site.host.replace("localhost:", "");
    let calls = Reply::new().bash(fetch(&url)).bash(fetch(&url) + " >/dev/null").bash("echo $https_proxy");
    rig.model.script(calls.bash(format!("exec 3<>/dev/tcp/127.0.0.1/{port}")));
    let id = rig.finish(json!({"task": "task"})).await;
    let remark = format!("[the network policy refused {}]", site.host);
    for results in [rig.model.request(1).await.tool_results(), rig.results(id).await] {
        assert_says(&results[0], &["403", &site.host, "TOWLINE_EGRESS_ALLOW", &remark]);
        assert_eq!(results[1..3], [&remark, "http://127.0.0.1:82\n"]);
        assert_says(&results[3], &["Connection refused"]);
    }
    assert!(site.asked().is_empty());
}

#[tokio::test]
async fn an_admitted_server_is_reached_unless_the_agents_own_network_leaves_it_out() {
    let one = Site::start().await;
    let two = Site::start().await;
    let unadmitted = Site::start().await;
    let rig = Rig::with([("TOWLINE_EGRESS_ALLOW", format!("{}, {}", one.host, two.host))]).await;
    let urls = [&one, &two, &unadmitted].map(|site| site.serve("/page", "the page"));
    for (network, reached) in [
        (json!("public"), [true, true, false]),
        (json!([one.host, unadmitted.host]), [true, false, false]),
        (json!(["localhost"]), [true, true, false]),
        (json!("none"), [false; 3]),
    ] {
        let container = rig.container(json!({"network": network})).await.unwrap();
        let id = rig.finish(json!({"task": "true", "model": "shell", "network": network})).await;
        for (url, reached) in urls.iter().zip(reached) {
            for answer in [container.sh(&fetch(url)).await, rig.sh(id, &fetch(url)).await] {
                let expected: &[&str] = if reached { &["200 OK", "the page"] } else { &["403", "policy refused"] };
                assert_says(format!("{url} under {network}: {answer}"), expected);
            }
        }
    }
    assert_eq!([&one, &two, &unadmitted].map(|site| site.asked().len()), [6, 4, 0]);
    let start = json!({"task": "x", "network": ["no host!"]});
    assert_says(rig.refused("POST /api/agents", start).await, &["400 invalid-request", "no host!"]);
}

#[tokio::test]
async fn a_program_finds_the_gateway_by_itself_and_origin_works_beside_an_admitted_loopback() {
    let github = GitHub::start().await;
    for name in ["localhost", "127.0.0.1"] {
        let host = format!("{name}:{}", github.address().port());
        let rig = Rig::with(github.env().into_iter().chain([("TOWLINE_EGRESS_ALLOW".into(), host.clone())])).await;
        let task = format!("git ls-remote http://{host}/acme/shop.git main\ngit ls-remote origin main");
        let id = rig.finish(json!({"task": task, "model": "shell", "repository": "acme/shop"})).await;
        let main = format!("{}\trefs/heads/main\n", github.git(&["rev-parse", "main"]).await);
        assert_eq!(rig.results(id).await, [main.as_str(); 2]);
    }
}
