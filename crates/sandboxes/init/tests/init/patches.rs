use towline_link::Result;

use crate::rig::{Rig, assert_says, contents, put, refusal, sh};

async fn patch(rig: &Rig, sections: &str) -> Result<String> {
    rig.apply_patch(&format!("*** Begin Patch\n{sections}\n*** End Patch\n")).await
}

/// Applies `hunks` to a file that has `before`, and gives the answer.
async fn check(rig: &Rig, before: impl AsRef<[u8]>, hunks: &str, after: impl AsRef<[u8]>) -> String {
    put(rig, "/workspace/f", before.as_ref()).await;
    let answer = patch(rig, &format!("*** Update File: f\n{hunks}")).await.unwrap();
    let found = contents(rig, "/workspace/f").await;
    assert_eq!(found.escape_ascii().to_string(), after.as_ref().escape_ascii().to_string(), "{hunks}");
    answer
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_adds_updates_moves_and_deletes_and_keeps_modes_and_symlinks() {
    let rig = Rig::new().await;
    let files = r"seq 3 >run; chmod 751 run; echo a >real; ln -s real link; ln -s real gone; printf '\0' >binary
        printf 'old\r\n' >again; chmod 700 again; echo old >unread";
    sh(&rig, files).await;
    let sections = "*** Add File: new/deep/f\n+one\n+\n\n*** Update File: new/deep/f\n@@\n-one\n+two\n\
        *** Update File: run\n*** Move to: bin/run\n@@\n 1\n-2\n+b\n\
        *** Update File: link\n-a\n+b\n*** Update File: /workspace/real\n-b\n+c\n*** Delete File: gone\n\
        *** Update File: binary\n*** Move to: moved\n*** Delete File: again\n*** Add File: again\n+new\n\
        *** Add File: unread\n+new";
    let answer = patch(&rig, sections).await.unwrap();
    assert_says(
        &answer,
        "Added new/deep/f.\nUpdated new/deep/f at line 1.\nUpdated run at line 2. Moved run to bin/run.\n",
    );
    assert_says(&answer, "Replaced unread.\n[unread had 1 line in 4 bytes, and you had not read it");
    assert_eq!(
        sh(&rig, "echo *; readlink link; stat -c %a bin/run again").await,
        "again bin link moved new real unread\nreal\n751\n700"
    );
    assert_eq!(sh(&rig, "cat new/deep/f bin/run again real; wc -c <moved").await, "two\n\n1\nb\n3\nnew\r\nc\n1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hunk_is_placed_by_its_headers_its_order_and_the_end_of_the_file() {
    let rig = Rig::new().await;
    let classes = |a: &str, b: &str| format!("class A:\n  def f(x):\n    {a}\nclass B:\n  def f(x):\n    {b}\n");
    for (hunks, a, b) in [
        ("@@ class B:\n@@ def f(x):\n-    x\n+    y", "x", "y"),
        ("@@ class B\n-    x\n+    y", "x", "y"),
        ("@@ class B:\n class B:\n   def f(x):\n-    x\n+    y", "x", "y"),
        ("@@\n class B:\n@@\n-    x\n+    y", "x", "y"),
        ("@@\n-    x\n+    y\n*** End of File", "x", "y"),
        ("@@\n-    x\n+    y\n@@\n-    x\n+    z", "y", "z"),
        ("@@ class B:\n-    x\n+    z\n\n@@\n-    x\n+    y\n class B:", "y", "z"),
        ("@@ -2,3 +2,3 @@\n-    x\n+    y\n class B:", "y", "x"),
        ("@@ no such line\n-    x\n+    y\n class B:", "y", "x"),
        ("@@\n class B: \n def f(x):\n-x\n+    y", "x", "y"),
    ] {
        let answer = check(&rig, classes("x", "x"), hunks, classes(a, b)).await;
        assert!(!answer.contains("Check"), "{hunks}: {answer}");
    }
    assert_says(check(&rig, "x\nx\n", "-x\n+y", "y\nx\n").await, "at line 1. Check hunk 1");
    check(&rig, " x\nx\n", "-x\n+y", " x\ny\n").await;
    check(&rig, "f\na\nb\n", "@@ f\n-a\n+A\n@@ f\n-b\n+B", "f\nA\nB\n").await;
    check(&rig, "a\nb\nc\n", "-a\n+A\n b\n@@\n b\n-c\n+C", "A\nb\nC\n").await;
    check(&rig, "a\n\nb\n", " a\n\n-b\n+*** End Patch", "a\n\n*** End Patch\n").await;
    check(&rig, "a\nb\n", "@@ a\n+1\n@@\n+2", "a\n1\nb\n2\n").await;
    check(&rig, "", "@@\n+a", "a\n").await;
    check(&rig, "a\n", "@@\n-a", "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_keeps_line_ends_and_encodings_however_it_is_written_itself() {
    let rig = Rig::new().await;
    check(&rig, "a\r\nb\nc\r\nd\n", "+0\n a\n-b\n+B\n c\n+1\n d", "0\r\na\r\nB\nc\r\n1\r\nd\n").await;
    check(&rig, "a\r\nb", " b\n+c", "a\r\nb\r\nc").await;
    check(&rig, "\u{feff}a\r\n", "-a\n+b", "\u{feff}b\r\n").await;
    check(&rig, b"caf\xe9\n", " café\n+thé", b"caf\xe9\nth\xe9\n").await;
    check(&rig, b"\xff\xfea\0\r\0\n\0", "-a\n+é", b"\xff\xfe\xe9\0\r\0\n\0").await;
    check(&rig, b"\x83\x65\x83\x58\na\n", "-a\n+b", b"\x83\x65\x83\x58\nb\n").await;
    assert_says(refusal(patch(&rig, "*** Update File: f\n-b\n+é").await), "unknown encoding");

    put(&rig, "/workspace/f", b"a\n").await;
    let untidy = "\u{feff}\r\n *** begin patch \r\n*** UPDATE FILE:  f \r\n@@ \r\n-a\r\n+b\r\n*** End Patch \r\n\r\n";
    rig.apply_patch(untidy).await.unwrap();
    assert_eq!(contents(&rig, "/workspace/f").await, b"b\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_that_does_not_apply_is_explained_and_changes_nothing() {
    let rig = Rig::with_disk(8 << 20).await;
    sh(&rig, r"printf 'a\nb\nc\nb\n' >f; echo 1 >g; echo 1 >h; mkdir d; printf '\0' >binary").await;
    let state = async || sh(&rig, "find | sort; cat f g h").await;
    let before = state().await;
    let too_large = format!("*** Add File: large\n+{}", "x".repeat(9 << 20));
    let too_many: String = (0..200).map(|number| format!("*** Add File: {number}\n")).collect();
    for (section, words) in [
        ("*** Update File: f\n a\n b\n-x", "in f, hunk 1 fits from line 1 on, but has `x` where line 3 is `c`"),
        ("*** Update File: f\n-a\n@@\n-x", "hunk 2 begins with `x`, which is no line"),
        ("*** Update File: f\n@@ nowhere\n-b", "fits at line 2 and at line 4, and its `@@` line `nowhere`"),
        ("*** Update File: f\n@@ nowhere\n+b", "has no context lines"),
        ("*** Update File: f\n@@ c\n-a", "before its `@@` line"),
        ("*** Update File: f\n-a\n@@\n-a", "another hunk changes"),
        ("*** Update File: f\n a", "has no line that begins with"),
        ("*** Update File: f\na", "line 9 of the patch is `a`, but each line of a hunk"),
        ("*** Update File: f\n*** Move to: g", "which exists"),
        ("*** Update File: absent\n-a", "no file absent"),
        ("*** Update File: binary\n+a", "is binary"),
        ("*** Add File: n\nplain", "must begin with `+`"),
        ("*** Add File: made\n+a", "directory"),
        ("*** Add File: f/n\n+a", "directory"),
        ("*** Delete File: h", "no file h"),
        ("*** Delete File: d", "is a directory"),
        ("*** Rename File: f", "it must be `*** Add File: PATH`"),
        ("*** End Patch", "nothing may follow"),
        (&too_large, "disk limit"),
        (&too_many, "200 files"),
    ] {
        let sound = "*** Update File: g\n-1\n+2\n*** Delete File: h\n*** Add File: made/f\n+a";
        let answer = refusal(patch(&rig, &format!("{sound}\n{section}")).await);
        assert_says(&answer, "No file was changed");
        assert_says(&answer, words);
        assert_eq!(state().await, before, "{answer}");
    }
    assert_says(refusal(rig.apply_patch("*** Begin Patch\n*** Delete File: h").await), "must end with");
    assert_says(refusal(rig.apply_patch("--- a/f\n+++ b/f").await), "must begin with");
    assert_eq!(state().await, before);
}
