//! A packed repository that has a remote.

use towline_checkout::{Checkout, Remote};

use crate::folder::{BRANCH, Folder, unpack};

#[tokio::test]
async fn it_pushes_and_pulls_as_a_clone_would() {
    let source = Folder::empty();
    let scratch = Folder::empty();
    source.sh(r#"start 'a "b" \c'; cd a*; git tag v1; git checkout -qb release/1"#);
    let location = source.join(r#"a "b" \c"#).to_str().unwrap().to_owned();
    let remote = Remote { location: location.clone(), ..Remote::default() };
    for (reference, branch) in [(None, Some("release/1")), (Some("main"), Some("main")), (Some("v1"), None)] {
        let checkout = remote.fetch(reference, scratch.path()).await.unwrap().with_origin(&location);
        assert_eq!(checkout.branch().as_deref(), branch);
        let (copy, _) = unpack(&checkout);
        if let Some(branch) = branch {
            copy.sh(&format!("git rev-parse --verify origin/{branch}"));
        }
        assert_eq!(copy.sh("git rev-parse --abbrev-ref origin/HEAD"), "origin/release/1");
        copy.sh("save work; git push -qf; git fetch -q; git merge -q origin/main");
        assert_eq!(source.sh(&format!("git -C a* rev-parse {BRANCH}")), copy.sh("git rev-parse HEAD"));
    }
}

#[test]
fn there_is_none_unless_it_is_given() {
    let source = Folder::repository("git remote add origin ../elsewhere");
    assert_eq!(Checkout::find(source.path()).unwrap().branch().as_deref(), Some("main"));
    assert_eq!(source.copy(".").sh("git remote; git branch -r"), "");
}
