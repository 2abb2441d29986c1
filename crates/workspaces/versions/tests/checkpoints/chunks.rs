//! A large file that keeps changing is sent in part, and stored as if it had been sent whole.

use fastrand::Rng;
use towline_link::Reported;
use towline_link::snapshot::{CHUNK_BYTES_MAX, CaptureOptions};
use towline_versions::{ContentId, Version};
use towline_wire::ContainerPath;

use crate::rig::Rig;

const FILE_BYTES: usize = 3 << 20;

impl Rig {
    async fn put(&self, name: &str, bytes: &[u8]) {
        let mut upload = self.link().write(&ContainerPath::from(&*format!("/workspace/{name}"))).await.unwrap();
        upload.send(bytes.to_vec().into()).await.unwrap();
        upload.finish().await.unwrap();
    }

    async fn content(&self, version: Version, name: &str) -> ContentId {
        let listing = self.log.versions.listing(self.log.account, &self.workspace, version, |_| true).await.unwrap();
        listing[format!("workspace/{name}").as_bytes()].content
    }

    async fn stored(&self, version: Version, name: &str) -> Option<Vec<u8>> {
        let content = self.content(version, name).await;
        self.log.versions.reader(self.log.account).read(content, u64::MAX).await.ok()?
    }
}

fn noise(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

#[tokio::test(flavor = "multi_thread")]
async fn after_any_edits_it_has_the_content_id_of_a_new_copy() {
    let rig = Rig::new(false).await;
    let rng = &mut Rng::with_seed(1);
    let mut files = ["one", "two"].map(|name| (name, noise(rng, 1 << 20)));
    for round in 0..24 {
        for (name, bytes) in &mut files {
            let place = rng.usize(..=bytes.len());
            let length = rng.choice([1, 2, 5000, 600_000]).unwrap();
            let end = bytes.len().min(place + length);
            match rng.u32(..7) {
                0 => rng.fill(&mut bytes[place..end]),
                1 => drop(bytes.splice(place..place, noise(rng, length))),
                2 => drop(bytes.splice(place..place, vec![0; length])),
                3 => drop(bytes.drain(place..end)),
                4 => bytes.extend(noise(rng, length)),
                5 => bytes.extend_from_within(place..end),
                _ => bytes.rotate_left(place),
            }
            rig.put(name, bytes).await;
            rig.sh(&format!("rm -f {name}-*; cp --sparse=never {name} {name}-{round}")).await;
        }
        let version = rig.capture().await;
        for (name, bytes) in &files {
            assert_eq!(rig.content(version, name).await, rig.content(version, &format!("{name}-{round}")).await);
            assert!(rig.stored(version, name).await.as_ref() == Some(bytes), "{name} in round {round}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_change_sends_little_and_slots_are_used_again() {
    let rig = Rig::new(false).await;
    rig.link().load_index(0, std::iter::empty()).await.unwrap();
    let capture = async || {
        let options = CaptureOptions { token: 0, read_everything: false, watches_max: 0, leave_out_over_bytes: None };
        let mut changes = rig.link().capture(options, u64::MAX).unwrap();
        let (mut sent, mut highest_slot) = (0, None);
        loop {
            match changes.next().await.unwrap() {
                Reported::Data(bytes) => sent += bytes.len(),
                Reported::Chunk { slot, bytes } => (sent, highest_slot) = (sent + bytes.len(), highest_slot.max(slot)),
                Reported::Done(_) => return (sent, highest_slot),
                _ => {}
            }
        }
    };
    rig.put("file", &noise(&mut Rng::with_seed(2), FILE_BYTES)).await;
    assert_eq!(capture().await.1, None);
    rig.sh("echo >> file").await;
    let (sent, slots) = capture().await;
    assert_eq!(sent, FILE_BYTES + 1);
    for change in [
        "echo more >> file",
        "touch -r file then; printf other | dd of=file bs=1 seek=1500000 conv=notrunc; touch -r then file",
        "{ echo first; cat file; } > new; mv new file",
    ] {
        rig.sh(change).await;
        let (sent, _) = capture().await;
        assert!((1..=2 * CHUNK_BYTES_MAX).contains(&sent), "{change} sent {sent} bytes");
    }
    rig.sh("mv file other").await;
    capture().await;
    rig.sh("echo >> other").await;
    assert!(capture().await.1.unwrap() <= slots.unwrap() + 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chunk_that_was_found_damaged_is_sent_again() {
    let rig = Rig::new(false).await;
    let mut bytes = noise(&mut Rng::with_seed(3), FILE_BYTES);
    let mut append = async || {
        bytes.push(1);
        rig.put("file", &bytes).await;
        rig.capture().await
    };
    append().await;
    let damaged = append().await;
    std::fs::remove_dir_all(rig.log.data.path().join("content")).unwrap();
    assert!(rig.stored(damaged, "file").await.is_none());
    let mended = append().await;
    assert!(rig.stored(mended, "file").await == Some(bytes));
}
