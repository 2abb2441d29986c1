//! Packs in an S3 bucket.

use towline_versions::Content;

use crate::rig::Rig;

async fn refusal(rig: &Rig, url: &str, variables: &[(String, String)]) -> String {
    let opened = Content::open_with(rig.store.clone(), rig.folder.path(), Some(url), variables).await;
    opened.err().expect("it is refused").to_string()
}

#[cfg(not(feature = "s3"))]
#[tokio::test]
async fn a_build_without_s3_says_so() {
    assert!(refusal(&Rig::new().await, "s3://bucket", &[]).await.contains("--features s3"));
}

#[cfg(feature = "s3")]
#[tokio::test]
#[ignore = "needs SeaweedFS"]
async fn large_packs_go_to_the_bucket_and_older_ones_stay_readable() {
    use std::time::{Duration, SystemTime};

    use towline_store::PackPlace;
    use towline_testkit::S3;

    use crate::rig::noise;

    let s3 = S3::start().await;
    let url = format!("s3://{}/a prefix", S3::BUCKET);
    let [old, new] = [noise(101, 1 << 20), noise(102, 3 << 20)];
    let rig = Rig::new().await;
    rig.save("w", &[("old", &old)]).await;

    let with = |name: &str, value: &str| [s3.variables(), vec![(name.into(), value.into())]].concat();
    for wrong in ["bucket", "s3://", "file:///tmp", "s3://key:secret@bucket", "s3://b/../c", "s3://b/c?region=x"] {
        assert!(refusal(&rig, wrong, &s3.variables()).await.contains("must be s3://BUCKET"), "{wrong}");
    }
    assert!(refusal(&rig, &url, &with("AWS_ENDPOINT_URL", "127.0.0.1:1")).await.contains("must begin with"));
    assert!(refusal(&rig, &url, &s3.variables()[..2]).await.contains("needs credentials"));
    let error = refusal(&rig, &url, &with("AWS_SECRET_ACCESS_KEY", "wrong")).await;
    assert!(error.contains("SignatureDoesNotMatch"), "{error}");
    let error = refusal(&rig, "s3://absent", &s3.variables()).await;
    assert!(error.contains("cannot write s3://absent/"), "{error}");

    let sloppy = Vec::from_iter(s3.variables().into_iter().map(|(name, value)| (name, format!(" {value}\r"))));
    let rig = Rig::with_bucket(rig.store, rig.folder, Some(&format!("\u{feff}S{}/\r\n", &url[1..])), &sloppy).await;
    rig.save("w", &[("new", &new)]).await;
    rig.save("w", &[("small", b"inline")]).await;
    let folder = format!("a prefix/{}", rig.store.pack_folder().await.unwrap());
    let keys = s3.keys(&folder).await;
    assert_eq!(keys.len(), 1);
    for place in [PackPlace::Folder, PackPlace::Bucket, PackPlace::Inline] {
        assert!(rig.places().await.contains(&place));
    }

    let rig = rig.restart().await;
    assert!(rig.files("w", 2).await.unwrap_err().to_string().contains("set TOWLINE_CONTENT_URL"));
    let rig = Rig::with_bucket(rig.store, rig.folder, Some(&url), &s3.variables()).await;
    rig.assert_holds("w", 3, &[("old", &old), ("new", &new), ("small", b"inline")]).await;

    rig.announce_body(PackPlace::Bucket).await;
    s3.put(&format!("{folder}/{}", crate::rig::STRAY), vec![1]).await;
    assert_eq!(s3.keys(&folder).await.len(), 2);
    rig.content.sweep(SystemTime::now() + Duration::from_secs(7200)).await.unwrap();
    assert_eq!(s3.keys(&folder).await, keys);

    s3.put(&keys[0], b"short".to_vec()).await;
    let error = rig.files("w", 2).await.unwrap_err().to_string();
    assert!(
        error.starts_with(&format!("the checkpoint data in s3://{}/{} is damaged", S3::BUCKET, keys[0])),
        "{error}"
    );
    rig.versions.remove(None, "w").await.unwrap();

    crate::freeing::repack_under_a_writer(&rig, &rig).await;
    crate::random::run(std::slice::from_ref(&rig), 0).await;
    assert_eq!(s3.keys(&folder).await, [""; 0]);
}
