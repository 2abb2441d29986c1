//! Fetching and pushing through `origin`.

use std::io::Write;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::Response;
use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::net::TcpListener;
use towline_github::{Origin, Site};
use towline_testkit::GitHub as StandIn;

use crate::rig::{BRANCH, Rig, SHOP, TOKEN};

/// A pack with no object in it.
pub const EMPTY_PACK: &[u8] =
    b"PACK\0\0\0\x02\0\0\0\0\x02\x9d\x08\x82\x3b\xd8\xa8\xea\xb5\x10\xad\x6a\xc7\x5c\x82\x3c\xfd\x3e\xd3\x1e";

async fn ask(rig: &Rig, site: &Site, request: Request) -> Response {
    let origin = Origin { site, repository: SHOP, token: Some(TOKEN), branch: BRANCH, pushes: &*rig.pushes };
    rig.github.git(origin, &request.uri().to_string(), request).await
}

async fn text(response: Response) -> String {
    String::from_utf8_lossy(&to_bytes(response.into_body(), usize::MAX).await.unwrap()).into()
}

/// Bytes that do not compress, and are more than git sends in one piece.
fn add_large_file(rig: &Rig) {
    let mut bytes = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    std::fs::write(rig.folder.path().join("large"), bytes).unwrap();
}

#[tokio::test]
async fn both_protocols_clone_and_push_and_git_never_sees_the_token() {
    for version in [0, 2] {
        let rig = Rig::new().await;
        // With this many refs to ask for, git compresses its request.
        for tag in 0..25 {
            rig.stand_in
                .git(&["-c", "user.name=T", "-c", "user.email=t@t", "tag", "-am", "tag", &format!("t{tag}")])
                .await;
        }
        let script = format!(
            "export GIT_TRACE_CURL=1 GIT_TRACE_PACKET=1 GIT_TRACE_REDACT=0
             git clone -q -c protocol.version={version} $ORIGIN .; echo done > WORK; save work
             git push -q origin HEAD:refs/heads/$BRANCH; cat .git/config"
        );
        let trace = rig.sh(&script).await.unwrap();
        assert!(trace.contains("Content-Encoding: gzip"));
        assert_eq!(trace.contains("< version 2"), version == 2);
        assert!(!trace.contains(TOKEN) && !trace.contains("Authorization"));
        assert_eq!(rig.stand_in.git(&["show", &format!("{BRANCH}:WORK")]).await, "done");
    }
}

#[tokio::test]
async fn the_branch_takes_a_large_push_from_a_shallow_clone_and_can_be_rewritten() {
    let rig = Rig::new().await;
    rig.sh("git clone -q --depth 1 -b feature $ORIGIN .; git checkout -qb $BRANCH").await.unwrap();
    add_large_file(&rig);
    let trace = rig.sh("save large; GIT_TRACE_CURL=1 GIT_TRACE_CURL_NO_DATA=1 git push origin HEAD").await.unwrap();
    assert!(trace.contains("Send header: Transfer-Encoding: chunked"), "{trace}");
    assert_eq!(rig.stand_in.git(&["cat-file", "-s", &format!("{BRANCH}:large")]).await, (3 << 20).to_string());
    rig.sh("git commit -q --amend -m again; git push -f origin HEAD").await.unwrap();
    assert_eq!(rig.stand_in.git(&["log", "-1", "--format=%s", BRANCH]).await, "again");
    rig.sh("git push origin :$BRANCH").await.unwrap();
    assert_eq!(rig.stand_in.branches().await, ["feature", "main"]);
}

#[tokio::test]
async fn any_other_ref_is_refused_in_words_that_git_shows() {
    let rig = Rig::with_work().await;
    let before = rig.stand_in.git(&["show-ref"]).await;
    let reason = format!("(Towline lets this agent push only {BRANCH}");
    for refs in
        ["HEAD:main", ":feature", "HEAD:refs/tags/v2", "HEAD HEAD:main", "HEAD:refs/heads/$BRANCH-2", "--mirror"]
    {
        rig.assert_fails(&format!("git push origin {refs}"), &reason).await;
    }
    add_large_file(&rig);
    rig.assert_fails("save large; git push origin HEAD:main", &format!("[remote rejected] HEAD -> main {reason}"))
        .await;
    // The report is longer than one packet.
    let tags = "seq 900 | sed 's|.*|create refs/tags/n& HEAD|' | git update-ref --stdin; git push --tags origin";
    rig.assert_fails(tags, &format!("n900 {reason}")).await;
    assert_eq!(rig.stand_in.git(&["show-ref"]).await, before);
}

#[tokio::test]
async fn a_compressed_push_is_judged_like_any_other() {
    let rig = Rig::new().await;
    let commit = rig.stand_in.git(&["rev-parse", "feature"]).await;
    for (branch, report) in [("other", "ng"), (BRANCH, "ok")] {
        let command = format!("{} {commit} refs/heads/{branch}\0report-status", "0".repeat(40));
        let mut body = GzEncoder::new(Vec::new(), Compression::fast());
        write!(body, "{:04x}{command}0000", command.len() + 4).unwrap();
        body.write_all(EMPTY_PACK).unwrap();
        let request = Request::post("/git-receive-pack").header("content-encoding", "gzip");
        let answer = text(ask(&rig, &rig.site, request.body(body.finish().unwrap().into()).unwrap()).await).await;
        assert!(answer.contains(&format!("{report} refs/heads/{branch}")), "{answer}");
    }
    assert_eq!(rig.stand_in.branches().await, ["feature", "main", BRANCH]);
}

#[tokio::test]
async fn nothing_but_fetch_and_push_goes_out() {
    let rig = Rig::new().await;
    for (method, path) in [
        ("GET", "/HEAD"),
        ("GET", "/info/refs"),
        ("GET", "/info/refs?service=git-upload-pack&service=git-receive-pack"),
        ("GET", "/../other.git/info/refs?service=git-upload-pack"),
        ("GET", "/git-receive-pack"),
        ("PUT", "/git-receive-pack"),
        ("POST", "/git-upload-pack/../git-receive-pack"),
        ("POST", "/info/lfs/objects/batch"),
    ] {
        let request = Request::builder().method(method).uri(path).body(Body::empty()).unwrap();
        assert_eq!(ask(&rig, &rig.site, request).await.status(), 403, "{method} {path}");
    }
    assert!(rig.stand_in.tokens_seen().is_empty());
}

#[tokio::test]
async fn githubs_refusals_say_what_to_do_and_ask_for_no_password() {
    let rig = Rig::with_work().await;
    let elsewhere = StandIn::start().await;
    rig.use_token(Some("lapsed"));
    rig.assert_fails("git fetch", "remote: Towline: GitHub refuses the account's token: give a").await;
    rig.use_token(None);
    rig.assert_fails("git fetch", "remote: Towline: acme/shop is private").await;
    rig.stand_in.require_token(None);
    rig.assert_fails("git fetch; git push origin HEAD", "remote: Towline: a push needs a sign-in").await;

    rig.use_token(Some(TOKEN));
    let target = format!("{}/info/refs?service=git-upload-pack", elsewhere.clone_url());
    for (status, expected) in
        [(301, "acme/shop has moved"), (503, "GitHub answered 503"), (200, "the answer is not git's")]
    {
        rig.stand_in.answer_git_with(Some((status, vec![("location", &target)])));
        rig.assert_fails("git fetch", &format!("remote: Towline: {expected}")).await;
    }
    assert!(elsewhere.tokens_seen().is_empty());
}

#[tokio::test]
async fn a_page_that_quotes_the_request_is_not_passed_back() {
    let rig = Rig::new().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let site = Site { url: format!("http://{}", listener.local_addr().unwrap()), ..rig.site.clone() };
    let echo = async |request: Request| {
        let quoted = request.headers()["authorization"].to_str().unwrap().to_owned();
        (axum::http::StatusCode::FORBIDDEN, [("set-cookie", quoted.clone())], quoted)
    };
    tokio::spawn(async move { axum::serve(listener, axum::Router::new().fallback(echo)).await });
    let response =
        ask(&rig, &site, Request::get("/info/refs?service=git-upload-pack").body(Body::empty()).unwrap()).await;
    let whole = format!("{:?}", response.headers()) + &text(response).await;
    assert!(whole.contains("403 Forbidden") && !whole.contains("Basic"), "{whole}");
}
