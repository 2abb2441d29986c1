//! Fetching, from this disk and from the GitHub stand-in.

use std::env;
use std::process::Stdio;

use towline_checkout::{Remote, RemoteError};
use towline_egress::{Gateway, Policy, Reach};
use towline_testkit::{Gate, GitFault, GitHub};

use crate::folder::{Folder, assert_passes, is_rerun, rerun, unpack};

fn remote(location: impl Into<String>) -> Remote {
    Remote { location: location.into(), ..Remote::default() }
}

fn with_token(github: &GitHub, token: &str) -> Remote {
    Remote { token: Some(token.into()), ..remote(github.clone_url()) }
}

fn local(folder: &Folder, dir: &str) -> Remote {
    remote(folder.join(dir).to_str().unwrap())
}

/// What a sandbox would get. Whatever the outcome, nothing may be left on the server.
async fn fetch(remote: &Remote, reference: Option<&str>) -> Result<Folder, RemoteError> {
    let scratch = Folder::empty();
    let copy = remote.fetch(reference, scratch.path()).await.map(|checkout| unpack(&checkout).0);
    assert_eq!(scratch.sh("ls -A"), "");
    copy
}

#[tokio::test]
async fn a_branch_a_tag_or_a_commit_is_fetched() {
    let github = GitHub::start().await;
    let shop = remote(github.clone_url());
    shop.check().await.unwrap();
    let default = fetch(&shop, None).await.unwrap();
    assert_eq!(default.sh("cat README; git describe; git status --porcelain"), "hello\nv1");
    let id = fetch(&shop, Some("feature")).await.unwrap().sh("git rev-parse feature");
    for reference in [&id, &id[..8], "refs/heads/feature"] {
        let copy = fetch(&shop, Some(reference)).await.unwrap();
        assert_eq!(copy.sh("git rev-parse HEAD; cat FEATURE"), format!("{id}\nmore"));
    }
    for reference in ["v1", "refs/tags/v1", "HEAD"] {
        assert_eq!(fetch(&shop, Some(reference)).await.unwrap().log(), "first");
    }
}

#[tokio::test]
async fn a_wrong_reference_is_named() {
    let github = GitHub::start().await;
    let absent = "1".repeat(40);
    for name in ["nope", "beef", &absent, "refs/pull/1/head", "", "--upload-pack=false", "refs/heads/main:x", "main~"] {
        let error = fetch(&remote(github.clone_url()), Some(name)).await.err().unwrap();
        assert!(matches!(&error, RemoteError::NoSuchRef(words) if words.contains(name)), "{name}: {error:?}");
    }
}

#[tokio::test]
async fn a_private_repository_needs_its_token_which_is_kept_nowhere() {
    let github = GitHub::start().await;
    github.require_token(Some("ghp_right"));
    for stranger in [remote(github.clone_url()), with_token(&github, "ghp_wrong")] {
        let error = stranger.check().await.unwrap_err();
        assert!(matches!(error, RemoteError::Denied(_)), "{error}");
        assert!(!format!("{error} {stranger:?}").contains("ghp_"));
    }
    for member in [with_token(&github, "ghp_right"), remote(github.clone_url().replace("//", "//me:ghp_right@"))] {
        let scratch = Folder::empty();
        let _checkout = member.fetch(None, scratch.path()).await.unwrap();
        assert_eq!(scratch.sh("cat */tree/README; grep -rlE 'ghp_|Basic' . || true"), "hello");
        assert!(!format!("{member:?}").contains("ghp_"));
    }
}

#[tokio::test]
async fn refusals_are_told_from_outages() {
    let github = GitHub::start().await;
    let elsewhere = remote(github.clone_url().replace("shop", "other"));
    assert!(matches!(elsewhere.check().await, Err(RemoteError::Denied(_))));
    for status in [401, 403, 404, 429, 500, 503] {
        github.answer_git_with(Some((status, Vec::new())));
        let error = remote(github.clone_url()).check().await.unwrap_err();
        assert!(matches!(
            (status, error),
            (401..=404, RemoteError::Denied(_))
                | (429, RemoteError::RateLimited(_))
                | (500.., RemoteError::Unavailable(_))
        ));
    }
}

#[tokio::test]
async fn a_clone_is_tried_four_times_unless_it_is_refused() {
    let clone_after = async |faults: &[GitFault]| {
        let github = GitHub::start().await;
        github.fail_git(faults);
        fetch(&remote(github.clone_url()), None).await.map(|copy| copy.log())
    };
    let (recovered, given_up, refused) = tokio::join!(
        clone_after(&[GitFault::Status(502), GitFault::Status(429), GitFault::CutPack]),
        clone_after(&[GitFault::Status(503); 4]),
        clone_after(&[GitFault::Status(403)]),
    );
    assert_eq!(recovered.unwrap(), "first");
    assert!(matches!(given_up, Err(RemoteError::Unavailable(words)) if words.contains("503")));
    assert!(matches!(refused, Err(RemoteError::Denied(_))));
}

#[tokio::test]
async fn a_proxy_judges_every_connection() {
    let admitted = GitHub::start().await;
    let other = GitHub::start().await;
    let policy = Policy::admitting(&[admitted.address().to_string()]).unwrap();
    let gateway = Gateway::new(move || policy.clone(), Reach::Public, |_| {}).listen().await.unwrap();
    let through = |location: String| Remote { proxy: Some(gateway.url()), ..remote(location) };
    assert_eq!(fetch(&through(admitted.clone_url()), None).await.unwrap().log(), "first");

    let target = format!("{}/info/refs?service=git-upload-pack", other.clone_url());
    admitted.answer_git_with(Some((301, vec![("location", &target)])));
    let secure = other.clone_url().replace("http:", "https:");
    for (location, told) in
        [(secure, "TOWLINE_EGRESS_ALLOW"), (other.clone_url(), "403"), (admitted.clone_url(), "403")]
    {
        let outcome = through(location).check().await;
        let is_told = matches!(&outcome, Err(RemoteError::Denied(words)) if words.contains(told));
        assert!(is_told && !format!("{outcome:?}").contains("towline:"), "{outcome:?}");
    }
}

#[tokio::test]
async fn no_redirect_is_followed_with_a_token() {
    let old = GitHub::start().await;
    let new = GitHub::start().await;
    let target = format!("{}/info/refs?service=git-upload-pack", new.clone_url());
    old.answer_git_with(Some((301, vec![("location", &target)])));
    remote(old.clone_url()).check().await.unwrap();
    let careful = with_token(&old, "token");
    assert!(matches!(careful.check().await, Err(RemoteError::Denied(words)) if words.contains("redirects")));
    assert!(new.tokens_seen().is_empty());
}

#[tokio::test]
async fn dropping_a_fetch_ends_git_and_removes_its_folder() {
    let github = GitHub::start().await;
    let gate = Gate::new();
    let scratch = Folder::empty();
    github.hold_clones(&gate);
    let shop = remote(github.clone_url());
    tokio::select! {
        outcome = shop.fetch(None, scratch.path()) => panic!("the fetch passed the gate: {outcome:?}"),
        () = gate.reached() => {}
    }
    assert_eq!(scratch.sh("ls -A"), "");
    gate.abandoned().await;
}

#[tokio::test]
async fn git_dies_with_the_process_that_started_it() {
    if is_rerun() {
        return remote(env::var("SHOP").unwrap()).check().await.unwrap();
    }
    let github = GitHub::start().await;
    let gate = Gate::new();
    github.hold_clones(&gate);
    let mut process = rerun().env("SHOP", github.clone_url()).stdout(Stdio::null()).spawn().unwrap();
    gate.reached().await;
    process.kill().unwrap();
    process.wait().unwrap();
    gate.abandoned().await;
}

#[tokio::test]
async fn a_path_gives_its_commits_and_shares_nothing() {
    let source = Folder::empty();
    source.sh(r#"start repo; git clone -q --bare repo bare; cd repo; touch uncommitted
                 echo unreachable | git hash-object -w --stdin; [ $(id -u) != 0 ] || chown -R 65534 . ../bare"#);
    for dir in ["repo", "bare"] {
        local(&source, dir).check().await.unwrap();
        let scratch = Folder::empty();
        let _checkout = local(&source, dir).fetch(Some("main"), scratch.path()).await.unwrap();
        assert_eq!(scratch.sh("ls */tree; find . -name alternates -o -type f -links +1"), "README");
        assert_eq!(scratch.sh("git -C */tree cat-file --batch-all-objects --batch-check | wc -l"), "3");
    }
}

#[tokio::test]
async fn an_empty_repository_is_not_one_that_lacks_its_default_branch() {
    let source = Folder::empty();
    source.sh("git init -q --bare empty; start headless; git -C headless symbolic-ref HEAD refs/heads/absent");
    local(&source, "empty").check().await.unwrap();
    assert_eq!(fetch(&local(&source, "empty"), None).await.unwrap().sh("ls -A"), ".git");
    assert!(matches!(fetch(&local(&source, "headless"), None).await, Err(RemoteError::NoSuchRef(_))));
}

#[tokio::test]
async fn other_locations_are_refused() {
    let source = Folder::repository("mkdir plain");
    let path = source.path().display();
    let locations = [format!("{path}/plain"), format!("{path}/absent"), format!("file://{path}"), "ext::true".into()];
    for location in locations.into_iter().chain(["--upload-pack=true", ".", ""].map(String::from)) {
        assert!(matches!(remote(&location).check().await, Err(RemoteError::Denied(_))), "{location}");
        assert!(matches!(fetch(&remote(&location), None).await, Err(RemoteError::Denied(_))), "{location}");
    }
}

#[tokio::test]
async fn the_servers_own_settings_play_no_part() {
    if is_rerun() {
        let github = GitHub::start().await;
        let copy = fetch(&remote(github.clone_url()), None).await.unwrap();
        assert_eq!(std::fs::read(copy.join("README")).unwrap(), b"hello\n");
        github.require_token(Some("servers"));
        return assert!(matches!(remote(github.clone_url()).check().await, Err(RemoteError::Denied(_))));
    }
    let home = Folder::empty();
    home.sh("git config -f .gitconfig core.autocrlf true; echo 'machine 127.0.0.1 login me password servers' > .netrc");
    assert_passes(rerun().env("HOME", home.path()).env("GIT_CONFIG_PARAMETERS", "'core.autocrlf=true'"));
}
