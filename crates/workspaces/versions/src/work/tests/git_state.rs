//! The work where git's own state counts: the stash, a sparse checkout, and staged modes.

use towline_checkout::Checkout;

use super::rig::{Rig, collect};
use crate::work::hunks::Differ;

/// A rig that starts with the upload of the repository which `script` makes.
async fn uploaded(format: &str, script: &str) -> Rig {
    let mut rig = Rig::new().await;
    let save = "save() { git add -A; git commit -qm saved; }";
    rig.sh(&format!("{save}; mkdir ../../user; cd ../../user; git init -q --object-format={format}; {script}"));
    let mut archive = Vec::new();
    Checkout::find(&rig.workspace().join("../../user")).unwrap().pack("work", None, &mut archive).unwrap();
    tar::Archive::new(&archive[..]).unpack(rig.workspace()).unwrap();
    rig.unpack().await;
    rig
}

/// The patch's changed lines and modes, and then the notes.
async fn account(rig: &mut Rig) -> String {
    let patch = rig.patch(false).await;
    let is_shown = |line: &&str| {
        line.contains(" mode ")
            || (line.starts_with(['+', '-']) && !line.starts_with("+++") && !line.starts_with("---"))
    };
    let records = collect(rig.work(&[]).await.versions().await).await;
    let records = String::from_utf8_lossy(&records);
    let notes = records.split('\0').filter(|it| it.starts_with("stashed ") || it.starts_with("discarded "));
    patch.lines().filter(is_shown).chain(notes).collect::<Vec<_>>().join(", ")
}

#[tokio::test]
async fn stashing_the_users_changes_is_no_work_and_discarding_them_is_noted() {
    let start =
        "mkdir d; seq 9 >d/f; save; sed -i s/2/staged/ d/f; git add d; sed -i s/4/edited/ d/f; echo loose >loose";
    let cases = [
        ("git stash -q", "stashed d/f"),
        ("git stash -qu; git gc -q", "stashed d/f, stashed loose"),
        ("git stash -qk", "stashed d/f"),
        ("git stash -q; sed -i s/8/agent/ d/f", "-8, +agent, stashed d/f"),
        ("git stash -q; rm loose", "deleted file mode 100644, -loose, stashed d/f, discarded loose"),
        ("git stash -qu; git stash apply -q; sed -i s/8/agent/ d/f", "-8, +agent"),
        ("sed -i s/8/agent/ d/f; git commit -qam all; echo more >>d/f; git stash -q", "-8, +agent"),
        ("git stash -q; git stash drop -q", "-staged, +2, -edited, +4, discarded d/f"),
        ("git checkout -q .; sed -i s/8/agent/ d/f", "-edited, +4, -8, +agent, discarded d/f"),
        ("sed -i s/edited/better/ d/f", "-edited, +better"),
        ("mv loose moved", "deleted file mode 100644, -loose, new file mode 100644, +loose"),
    ];
    for (number, (script, expected)) in cases.into_iter().enumerate() {
        let mut rig = uploaded(["sha1", "sha256"][number % 2], start).await;
        rig.sh(script);
        assert_eq!(account(&mut rig).await, expected, "{script}");
    }
}

#[tokio::test]
async fn widening_or_narrowing_a_sparse_checkout_is_no_work() {
    // The files are so alike that they are packed as deltas, and so large that the pack has many chunks.
    let start = "mkdir in out; head -c 400000 /dev/urandom >large; for f in in/a in/b out/a out/b out/c; do (seq 999; echo $f) >$f; done
        echo 'out/c eol=crlf' >.gitattributes; save; git gc -q; git sparse-checkout set in";
    let mut rig = uploaded("sha1", start).await;
    rig.sh("git sparse-checkout add out; grep -q \"$(printf '\\r')\" out/c");
    assert_eq!(account(&mut rig).await, "");
    rig.sh("sed -i s/^7$/seven/ out/a out/b");
    let edits = "-7, +seven, -7, +seven";
    assert_eq!(account(&mut rig).await, edits);
    for narrow in ["git commit -qam seven; git sparse-checkout set none", "git sparse-checkout set --sparse-index none"]
    {
        rig.sh(&format!("{narrow}; test ! -e in; test ! -e out"));
        assert_eq!(account(&mut rig).await, edits, "{narrow}");
    }
    let replaced = rig.work(&[]).await.outline().await.unwrap().replaced;
    assert_eq!(Vec::from_iter(replaced.iter().map(|file| &file.path[..])), [b"out/a", b"out/b"]);

    rig.sh("for object in .git/objects/??/*; do chmod +w $object; echo damaged >$object; done");
    let refusal = rig.work(&[]).await.stat().await.unwrap_err().to_string();
    assert!(refusal.contains("git"), "{refusal}");
}

#[tokio::test]
async fn a_staged_mode_is_work_only_where_git_takes_none_from_the_disk() {
    for (setting, expected) in [("false", "old mode 100644, new mode 100755"), ("true", "")] {
        let mut rig = uploaded("sha1", &format!("echo 1 >f; save; git config core.fileMode {setting}")).await;
        rig.sh("git update-index --chmod=+x f");
        assert_eq!(account(&mut rig).await, expected);
    }
}

#[test]
fn the_agents_edits_are_replayed_without_those_of_setup() {
    // What setup made, the user's version, the agent's, and the result. Each letter is a line.
    let cases = [
        ["abS", "ab", "abSA", "abA"],
        ["aSTUb", "ab", "aSATUb", "aAb"],
        ["STUd", "abcd", "SAUd", "aAcd"],
        ["ac", "abc", "Ac", "Abc"],
        ["aSd", "abcd", "aAd", "aAd"],
        ["ac", "abc", "abc", "abc"],
    ];
    for case in cases {
        let [base, users, agents, expected] = case.map(|text| Vec::from_iter(text.bytes().flat_map(|it| [it, b'\n'])));
        assert_eq!(Differ::default().merge(&base, &users, &agents), expected, "{case:?}");
    }
    assert_eq!(Differ::default().merge(b"a\nS\n", b"a", b"a\nS\nA\n"), b"a\nA\n");
}
