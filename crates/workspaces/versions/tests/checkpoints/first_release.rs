//! A sandbox as Towline 0.1.0 left it, with the record and the patch that that release made of the same files.

use futures_util::TryStreamExt;
use towline_versions::Version;

use crate::rig::Rig;

const START: &[u8] = include_bytes!("../../src/work/tests/first_release/start");
const PATCH: &str = include_str!("../../src/work/tests/first_release/patch");

async fn adopt(rig: &Rig) -> Version {
    let latest = rig.capture().await;
    rig.log.versions.adopt_first_release(rig.log.account, &rig.workspace, 0, rig.link(), latest).await.unwrap()
}

async fn patch(rig: &Rig) -> String {
    let now = rig.capture().await;
    let base = rig.log.versions.record(&rig.workspace).await.unwrap().unwrap().base.unwrap();
    let work = rig.log.versions.work(rig.log.account, &rig.workspace, base, now, Vec::new());
    String::from_utf8(work.patch(false).await.unwrap().try_collect::<Vec<_>>().await.unwrap().concat()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_adopted_workspace_keeps_its_diff_and_can_be_restored() {
    let mut rig = Rig::new(false).await;
    let start: String = START.iter().map(|byte| format!("\\{byte:03o}")).collect();
    rig.sh(&format!("mkdir -p /.towline; printf '{start}' >/.towline/start")).await;
    rig.sh("mkdir d out gone; echo out/ >.gitignore; echo same >run; chmod +x run; printf 'one\\ntwo\\n' >d/edited
        echo new >gone/f; echo built >out/built; printf '\\000\\001' >binary")
        .await;
    let adopted = adopt(&rig).await;
    assert_eq!(patch(&rig).await, PATCH);

    rig.sh("rm -r d out; echo later >run").await;
    assert!(patch(&rig).await.contains("+later\n"));
    rig.restore(adopted).await;
    assert_eq!(rig.sh("cat out/built").await, "built");
    assert_eq!(patch(&rig).await, PATCH);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_that_had_no_checkout_has_only_new_files() {
    let rig = Rig::new(false).await;
    rig.sh("echo 1 >made").await;
    adopt(&rig).await;
    assert!(patch(&rig).await.starts_with("diff --git a/made b/made\nnew file mode 100644\n"));
}
