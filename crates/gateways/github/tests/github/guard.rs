//! A forced push or a deletion may replace only what the agent itself has pushed.

use axum::extract::Request;
use towline_github::Origin;

use crate::rig::{BRANCH, Rig, SHOP, TOKEN};

const REFUSED: &str = "which someone else pushed";

async fn log(rig: &Rig) -> String {
    rig.stand_in.git(&["log", "--topo-order", "--format=%s", BRANCH]).await.replace('\n', " ")
}

/// The agent has pushed "work", and a reviewer "REVIEW" on top of it.
async fn reviewed() -> Rig {
    let rig = Rig::with_work().await;
    rig.sh("git push origin HEAD").await.unwrap();
    rig.stand_in.push_as_reviewer(BRANCH, "REVIEW").await;
    rig
}

#[tokio::test]
async fn a_reviewers_commit_is_not_erased_and_the_advice_works() {
    let rig = reviewed().await;
    rig.sh("echo more > MORE; save more").await.unwrap();
    for push in ["git push origin :$BRANCH", "git fetch; git push --force-with-lease origin HEAD"] {
        rig.assert_fails(push, REFUSED).await;
    }
    let words = rig.sh("git push -f origin HEAD").await.unwrap_err();
    assert_eq!(log(&rig).await, "REVIEW work first");
    let advice = words.split_once("then push: ").unwrap().1.split_once(')').unwrap().0;
    rig.sh(advice).await.unwrap();
    assert!(log(&rig).await.ends_with("REVIEW more work first"), "{}", log(&rig).await);
}

#[tokio::test]
async fn what_is_built_on_a_reviewers_commit_can_be_rewritten_down_to_it() {
    let rig = reviewed().await;
    let build = "git pull origin $BRANCH; for n in one two; do echo > $n; save $n; done; git push origin HEAD";
    rig.sh(build).await.unwrap();
    rig.sh("git commit --amend -m amended; git push -f origin HEAD").await.unwrap();
    assert_eq!(log(&rig).await, "amended one REVIEW work first");
    for erasure in ["+HEAD~3:$BRANCH", "+origin/feature:$BRANCH", ":$BRANCH"] {
        rig.assert_fails(&format!("git push origin {erasure}"), REFUSED).await;
    }
    rig.assert_fails("git checkout -q HEAD~3; echo > x; save x; git push -f origin HEAD:$BRANCH", REFUSED).await;
    rig.sh("git push -f origin $BRANCH~2:$BRANCH").await.unwrap();
    rig.assert_fails("git push -f origin HEAD:$BRANCH", REFUSED).await;
    assert_eq!(log(&rig).await, "REVIEW work first");

    // The reviewer takes the commit back.
    rig.stand_in.git(&["branch", "-f", BRANCH, &format!("{BRANCH}~")]).await;
    rig.sh("git push origin :$BRANCH").await.unwrap();
}

#[tokio::test]
async fn a_push_that_names_a_wrong_tip_changes_nothing() {
    let rig = reviewed().await;
    let origin = Origin { site: &rig.site, repository: SHOP, token: Some(TOKEN), branch: BRANCH, pushes: &*rig.pushes };
    let null = "0".repeat(40);
    let own = rig.sh("git rev-parse HEAD").await.unwrap();
    let review = rig.stand_in.git(&["rev-parse", BRANCH]).await;
    for (old, new) in [(&null, &review), (&own, &review), (&null, &null), (&"1".repeat(40), &null), (&review, &null)] {
        let command = format!("{old} {new} refs/heads/{BRANCH}\0report-status");
        let body = [format!("{:04x}{command}0000", command.len() + 4).as_bytes(), crate::gateway::EMPTY_PACK].concat();
        rig.github.git(origin, "/git-receive-pack", Request::post("/").body(body.into()).unwrap()).await;
        assert_eq!(log(&rig).await, "REVIEW work first");
    }
}

#[tokio::test]
async fn pushes_from_before_the_log_are_told_by_their_committer() {
    let rig = Rig::with_work().await;
    let unrecorded = async |script| {
        rig.pushes.0.lock().unwrap().clear();
        rig.sh(script).await
    };
    let amend = "git push origin HEAD; git commit --amend -m amended";
    for script in [amend, "git push -f origin HEAD", "git push origin :$BRANCH", "git push origin HEAD"] {
        unrecorded(script).await.unwrap();
    }
    rig.stand_in.push_as_reviewer(BRANCH, "REVIEW").await;
    assert!(unrecorded("git push -f origin HEAD").await.unwrap_err().contains(REFUSED));
    unrecorded("git pull origin $BRANCH; echo > more; save more; git push origin HEAD").await.unwrap();
    assert!(unrecorded("git push origin +HEAD~2:$BRANCH").await.unwrap_err().contains(REFUSED));
    unrecorded("git commit --amend -m again; git push -f origin HEAD").await.unwrap();
    rig.assert_fails("git push origin +HEAD~2:$BRANCH", REFUSED).await;
    assert_eq!(log(&rig).await, "again REVIEW amended first");
}
