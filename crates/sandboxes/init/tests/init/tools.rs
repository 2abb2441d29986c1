use towline_link::{FileContent, Grep};

use crate::rig::{Rig, assert_says, contents, noise, put, refusal, sh};

async fn read(rig: &Rig, path: &str, offset: Option<u64>, limit: Option<u64>) -> String {
    match rig.read_file(path, offset, limit).await.unwrap() {
        FileContent::Text(text) => text,
        FileContent::Picture(_) => panic!("{path} is taken for a picture"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn reading_numbers_lines_and_says_how_to_go_on() {
    let rig = Rig::new().await;
    put(&rig, "/workspace/f", b"\xef\xbb\xbfone\r\ntwo\xff\nthree").await;
    let remark = "[Bytes that are not UTF-8 are shown as \u{fffd}. An edit keeps them.]\n";
    let whole = read(&rig, "f", None, None).await;
    assert_eq!(
        whole,
        format!("     1\tone\n     2\ttwo\u{fffd}\n     3\tthree\n{remark}[The file ends here. It has 3 lines.]\n")
    );
    let middle = read(&rig, "/workspace/f", Some(2), Some(1)).await;
    assert_eq!(middle, format!("     2\ttwo\u{fffd}\n{remark}[Lines 2 to 2 of 3. Read on with offset 3.]\n"));
    assert_says(refusal(rig.read_file("f", Some(u64::MAX), Some(u64::MAX)).await), "ends at line 3");

    sh(&rig, "touch empty; printf 'a\\0' >binary; yes $(printf '€%.0s' {1..5000}) | head -n 100 >wide").await;
    assert_says(read(&rig, "empty", None, None).await, "is empty");
    assert_says(refusal(rig.read_file("binary", None, None).await), "binary");
    let wide = read(&rig, "wide", None, None).await;
    assert!(wide.len() <= 64 << 10 && wide.contains("€… [line cut]\n     2\t€") && wide.ends_with(".]\n"));

    assert_eq!(rig.read_text("f", 5).await.unwrap().unwrap(), "one\r\n");
    assert_eq!(rig.read_text("wide", 7).await.unwrap().unwrap(), "€€");
    assert_eq!(rig.read_text("absent", 7).await.unwrap(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn writing_makes_parents_keeps_the_mode_and_follows_symlinks() {
    let rig = Rig::new().await;
    rig.write_file("a/b/f", "one").await.unwrap();
    sh(&rig, "chmod 755 a/b/f; ln -s b/f a/link; ln -s new/g dangling; ln -s loop loop").await;
    rig.write_file("a/link", "two").await.unwrap();
    rig.write_file("dangling", "three").await.unwrap();
    assert_eq!(sh(&rig, "readlink a/link; stat -c %a a/b/f; cat a/b/f new/g").await, "b/f\n755\ntwothree");
    for path in ["a", "c/", "a/b/f/g", "loop", "/dev/null", "", "\0"] {
        refusal(rig.write_file(path, "x").await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_changes_no_byte_outside_it() {
    let rig = Rig::new().await;
    let check = async |before: &[u8], old, new, after: &[u8]| {
        put(&rig, "/workspace/f", before).await;
        rig.edit_file("f", old, new, true).await.unwrap();
        assert_eq!(contents(&rig, "/workspace/f").await.escape_ascii().to_string(), after.escape_ascii().to_string());
    };
    check(b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\ny", b"a\r\nx\r\ny\r\nc\r\n").await;
    check(b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc").await;
    check(b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n").await;
    check(b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "a\nB\nB\nc\nd\n", b"a\r\nB\nB\nc\r\nd\n").await;
    check(b"a\r\nb\r\nc\r\n", "\nb", "", b"a\r\nc\r\n").await;
    check(b"\xef\xbb\xbfa \xff\r\n", "a", "b\n", b"\xef\xbb\xbfb\r\n \xff\r\n").await;
    check(b"x\r\nx\nx", "x", "y\nz", b"y\r\nz\r\ny\nz\ny\nz").await;
    check("é".as_bytes(), "é", "è", "è".as_bytes()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_tool_reads_a_file_in_its_own_encoding_and_keeps_that() {
    type Encode = fn(&str) -> Vec<u8>;
    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }
    let encodings: [Encode; 6] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.chars().map(|letter| letter as u8).collect(),
        |text| utf16(&format!("\u{feff}{text}"), u16::to_le_bytes),
        |text| utf16(&format!("\u{feff}{text}"), u16::to_be_bytes),
        |text| utf16(text, u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
    ];
    let rig = Rig::new().await;
    for encode in encodings {
        put(&rig, "/workspace/f", &encode("café\r\nx = 1\r\n")).await;
        assert!(read(&rig, "f", None, None).await.starts_with("     1\tcafé\n     2\tx = 1\n"));
        assert_eq!(rig.grep(Grep::new("^café$")).await.unwrap(), "f:1:café\n");
        assert_eq!(rig.read_text("f", 5).await.unwrap().unwrap(), "café");
        rig.edit_file("f", "1", "22\nü", false).await.unwrap();
        assert_eq!(contents(&rig, "/workspace/f").await, encode("café\r\nx = 22\r\nü\r\n"));
        rig.write_file("f", "café\nthé\n").await.unwrap();
        assert_eq!(contents(&rig, "/workspace/f").await, encode("café\r\nthé\r\n"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_keeps_each_lines_own_end() {
    let rig = Rig::new().await;
    for (before, written, after) in [
        ("a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "a\r\nb\nc\r\nd\n"),
        ("a\r\nb\nc\r\nd\n", "0\na\nb\nC\nC\nd\ne", "0\r\na\r\nb\nC\r\nC\r\nd\ne"),
        ("a\r\n", "a\r\nb\n", "a\r\nb\r\n"),
        ("a\n", "a\r\nb\n", "a\r\nb\n"),
    ] {
        put(&rig, "/workspace/f", before.as_bytes()).await;
        rig.write_file("f", written).await.unwrap();
        assert_eq!(String::from_utf8_lossy(&contents(&rig, "/workspace/f").await), after);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_would_damage_a_file_is_refused() {
    let rig = Rig::new().await;
    // In Shift JIS, with a second byte that is an `e`.
    let japanese = b"x \x83\x65\x83\x58\n";
    for (before, new, words) in [
        (&b"x caf\xe9\n"[..], "\u{fffd}", "Windows-1252"),
        (b"x \xcf\xf0\xe8\xe2\xe5\xf2\n", "é", "unknown encoding"),
        (japanese, "日", "unknown encoding"),
        (b"\xff\xfe\0\0x\0\0\0", "y", "binary"),
        (b"\xff\xfex\0\0\xd8", "y", "damaged UTF-16"),
    ] {
        put(&rig, "/workspace/f", before).await;
        assert_says(refusal(rig.edit_file("f", "x", new, false).await), words);
        assert_says(refusal(rig.write_file("f", new).await), words);
        assert_eq!(contents(&rig, "/workspace/f").await, before);
    }
    put(&rig, "/workspace/f", japanese).await;
    refusal(rig.edit_file("f", "e", "f", false).await);
    rig.edit_file("f", "x", "y", false).await.unwrap();
    assert_eq!(contents(&rig, "/workspace/f").await, b"y \x83\x65\x83\x58\n");

    put(&rig, "/workspace/f", b"\xc3\xa9 \xff").await;
    assert_says(refusal(rig.write_file("f", "é \u{fffd}").await), "not UTF-8");
    put(&rig, "/workspace/f", &[b'x'; 3000]).await;
    assert_says(refusal(rig.write_file("f", "x… [line cut]\n").await), "shown cut");
    sh(&rig, "rm f").await;
    rig.write_file("f", "日").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_that_is_not_clear_is_explained_and_changes_nothing() {
    let rig = Rig::new().await;
    put(&rig, "/workspace/f", b"aaa\n  one\n  two\n  one\n").await;
    assert_says(refusal(rig.edit_file("f", "one", "1", false).await), "2 times in f, at lines 2, 4");
    assert_says(refusal(rig.edit_file("f", "aa", "b", false).await), "2 times");
    assert_says(refusal(rig.edit_file("f", "two\none", "1", false).await), "first line is at line 3");
    assert_says(refusal(rig.edit_file("f", "", "1", true).await), "empty");
    assert_says(refusal(rig.edit_file("f", "a", &"b".repeat(6 << 20), true).await), "16 MiB");
    assert_eq!(contents(&rig, "/workspace/f").await, b"aaa\n  one\n  two\n  one\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn searches_honour_ignore_files_with_no_repository() {
    let rig = Rig::new().await;
    let files = "mkdir -p src/deep target other/.git; mkfifo other/.gitignore; printf 'target/\\n*.log\\n' >.gitignore
        echo '!kept.log' >src/.gitignore; printf 'needle\\0' >binary; printf 'x\\r\\nNeedle\\r\\n' >src/deep/b.rs
        for f in .hidden a.rs src/x.log src/kept.log target/t.rs other/.git/config; do echo needle >$f; done";
    sh(&rig, files).await;
    let grep = async |pattern, path: Option<&str>, glob: Option<&str>, ignore_case| {
        let grep = Grep { path: path.map(Into::into), glob: glob.map(Into::into), ignore_case, ..Grep::new(pattern) };
        rig.grep(grep).await.unwrap()
    };
    assert_eq!(grep("needle", None, None, false).await, ".hidden:1:needle\na.rs:1:needle\nsrc/kept.log:1:needle\n");
    assert_eq!(grep("^needle$", None, Some("*.rs"), true).await, "a.rs:1:needle\nsrc/deep/b.rs:2:Needle\n");
    assert_eq!(grep("needle", Some("src"), None, false).await, "src/kept.log:1:needle\n");
    assert_eq!(grep("needle", Some("target/t.rs"), None, false).await, "target/t.rs:1:needle\n");
    assert_eq!(grep("absent", None, None, false).await, "No matches.\n");
    refusal(rig.grep(Grep::new("(")).await);

    let glob = async |pattern, path| rig.glob(pattern, path).await.unwrap();
    assert_eq!(glob("*.rs", None).await, "a.rs\nsrc/deep/b.rs\n");
    assert_eq!(glob("./*.rs", None).await, "a.rs\n");
    assert_eq!(glob("**/*.{rs,log}", Some("src")).await, "src/deep/b.rs\nsrc/kept.log\n");
    assert_eq!(glob("/workspace/target/*", None).await, "target/t.rs\n");
    assert_eq!(glob("absent/*", None).await, "No matches.\n");
    refusal(rig.glob("*", Some("absent")).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_with_too_many_matches_says_so() {
    let rig = Rig::new().await;
    sh(&rig, "seq 100000 >numbers; touch {1..1001}.txt").await;
    for answer in [rig.grep(Grep::new(".")).await.unwrap(), rig.glob("*.txt", None).await.unwrap()] {
        assert!(answer.len() <= 64 << 10);
        assert_says(answer.lines().last().unwrap(), "more matches");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_gives_context_or_only_files_and_the_part_of_a_long_line_that_matched() {
    let rig = Rig::new().await;
    sh(&rig, "seq 9 >a; echo 2 >b").await;
    let around = async |context| rig.grep(Grep { context, ..Grep::new("[238]") }).await;
    assert_eq!(around(1).await.unwrap(), "a-1-1\na:2:2\na:3:3\na-4-4\n--\na-7-7\na:8:8\na-9-9\n--\nb:1:2\n");
    assert_says(refusal(around(101).await), "100 lines");
    assert_eq!(rig.grep(Grep { files_only: true, context: 1, ..Grep::new("[238]") }).await.unwrap(), "a\nb\n");

    let filler = "€".repeat(1000);
    put(&rig, "/workspace/long", format!("{filler}needle{filler}\r\n{filler}needle\r\n").as_bytes()).await;
    let found = rig.grep(Grep::new("needle")).await.unwrap();
    let lead = format!("[2901 bytes cut] …{}needle", "€".repeat(33));
    assert_eq!(found, format!("long:1:{lead}{}… [line cut]\nlong:2:{lead}\n", "€".repeat(98)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_picture_is_known_by_its_bytes_and_comes_whole_up_to_a_limit() {
    let rig = Rig::new().await;
    for start in [&b"\x89PNG\r\n\x1a\n\0"[..], b"\xff\xd8\xff\xe0\0", b"GIF89a\x01\0", b"RIFF\x01\0\0\0WEBP"] {
        let picture = [start, &noise(1, 300_000)].concat();
        put(&rig, "/workspace/f.txt", &picture).await;
        assert!(rig.read_file("f.txt", Some(2), None).await.unwrap() == FileContent::Picture(picture.into()));
    }
    sh(&rig, "truncate -s 33M f.txt; echo GIF89a is a format >f.gif").await;
    assert_says(refusal(rig.read_file("f.txt", None, None).await), "over 32 MiB");
    assert_says(read(&rig, "f.gif", None, None).await, "is a format");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_over_what_the_model_has_not_seen_says_so_and_keeps_it() {
    let rig = Rig::new().await;
    let write = async |content| rig.write_file_keeping_unseen("f", content).await.unwrap();
    let is_quiet = async |content| write(content).await == "Wrote 2 bytes to f.";
    sh(&rig, "seq 3 >f; ln -s f link").await;
    let answer = write("a\n").await;
    assert_says(&answer, "f had 3 lines in 6 bytes, and you had not read it");
    let copy = answer.split([' ', ':']).find(|word| word.starts_with("/.towline/")).unwrap();
    assert_eq!(contents(&rig, copy).await, b"1\n2\n3\n");

    assert!(is_quiet("b\n").await);
    rig.edit_file("f", "b", "c", false).await.unwrap();
    rig.apply_patch("*** Begin Patch\n*** Update File: f\n-c\n+d\n*** End Patch").await.unwrap();
    sh(&rig, "touch f").await;
    assert!(is_quiet("e\n").await);

    sh(&rig, "echo x >>f").await;
    rig.edit_file("f", "e", "f", false).await.unwrap();
    assert_says(write("g\n").await, "changed since");

    sh(&rig, "seq 3 >f").await;
    read(&rig, "f", None, Some(2)).await;
    assert_says(write("h\n").await, "only a part");

    sh(&rig, "seq 3 >f").await;
    read(&rig, "link", None, Some(2)).await;
    read(&rig, "/workspace/f", Some(3), None).await;
    assert!(is_quiet("i\n").await);
    rig.forget_reads().await.unwrap();
    assert_says(write("j\n").await, "not read");
}
