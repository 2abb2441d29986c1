//! A real S3 server on loopback, SeaweedFS, for the length of a test.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

const START_TIME_MAX: Duration = Duration::from_secs(120);
const POLL_PERIOD: Duration = Duration::from_millis(100);

const KEY_ID: &str = "towline";
const SECRET_KEY: &str = "a/secret+key";

/// Has the bucket `S3::BUCKET`, refuses requests that are not signed with its key, and stops when it is dropped.
pub struct S3 {
    server: Child,
    port: u16,
    filer: String,
    /// The sockets that it makes in /tmp, whatever it is told.
    sockets: Vec<String>,
    folder: TempDir,
}

impl S3 {
    pub const BUCKET: &str = "checkpoints";

    /// Returns when the server takes writes, and panics if `weed` is not on the PATH.
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let key = json!({"accessKey": KEY_ID, "secretKey": SECRET_KEY});
        let identity = json!({"name": "towline", "credentials": [key], "actions": ["Read", "Write", "List"]});
        fs::write(folder.path().join("s3.json"), json!({"identities": [identity]}).to_string())
            .expect("it is writable");

        let mut weed = Command::new("weed");
        weed.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir(&folder);
        weed.args([
            "-logtostderr",
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
        ]);
        weed.args(["-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=1MiB"]);
        weed.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
        weed.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        let mut reserved = Vec::new();
        let mut sockets = Vec::new();
        let [_, _, filer, port] = ["master", "volume", "filer", "s3"].map(|part| {
            let [http, grpc] = [(); 2].map(|()| {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
                let port = listener.local_addr().expect("it is bound").port();
                reserved.push(listener);
                port
            });
            weed.args([format!("-{part}.port={http}"), format!("-{part}.port.grpc={grpc}")]);
            sockets.push(format!("/tmp/seaweedfs-{part}-grpc-{grpc}.sock"));
            http
        });
        drop(reserved);
        let log = File::create(folder.path().join("log")).expect("the folder is writable");
        let server = weed.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn();
        let server = server.expect("this test needs `weed` on the PATH; conda-forge has it in the package `seaweedfs`");
        let mut s3 = Self { server, port, filer: format!("http://127.0.0.1:{filer}"), sockets, folder };

        let began = Instant::now();
        while !s3.is_ready().await {
            let has_failed = began.elapsed() > START_TIME_MAX || !matches!(s3.server.try_wait(), Ok(None));
            let log = || fs::read_to_string(s3.folder.path().join("log")).unwrap_or_default();
            assert!(!has_failed, "SeaweedFS did not start:\n{}", log());
            tokio::time::sleep(POLL_PERIOD).await;
        }
        s3
    }

    /// Writing a file into the bucket's folder makes the bucket, and shows that there is a volume.
    async fn is_ready(&self) -> bool {
        let write = client().put(format!("{}/buckets/{}/ready", self.filer, Self::BUCKET)).body(vec![1; 1 << 16]);
        write.send().await.is_ok_and(|reply| reply.status().is_success())
            && client().get(format!("http://127.0.0.1:{}", self.port)).send().await.is_ok()
    }

    /// What a client needs in its environment.
    pub fn variables(&self) -> Vec<(String, String)> {
        vec![
            ("AWS_ENDPOINT_URL".into(), format!("http://127.0.0.1:{}", self.port)),
            ("AWS_ACCESS_KEY_ID".into(), KEY_ID.into()),
            ("AWS_SECRET_ACCESS_KEY".into(), SECRET_KEY.into()),
        ]
    }

    /// The keys of the objects directly in a folder of the bucket.
    pub async fn keys(&self, folder: &str) -> Vec<String> {
        let list = client().get(format!("{}/buckets/{}/{folder}/?limit=10000", self.filer, Self::BUCKET));
        let reply = list.header("accept", "application/json").send().await.expect("the server answers");
        let listing: Value = reply.json().await.unwrap_or_default();
        let paths = listing["Entries"].as_array().into_iter().flatten().filter_map(|entry| entry["FullPath"].as_str());
        paths.map(|path| path.trim_start_matches(&format!("/buckets/{}/", Self::BUCKET)).to_owned()).collect()
    }

    /// Makes or replaces an object.
    pub async fn put(&self, key: &str, data: Vec<u8>) {
        let write = client().put(format!("{}/buckets/{}/{key}", self.filer, Self::BUCKET)).body(data);
        write.send().await.and_then(reqwest::Response::error_for_status).expect("the server takes the object");
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
        for socket in &self.sockets {
            let _ = fs::remove_file(socket);
        }
    }
}

fn client() -> reqwest::Client {
    towline_http::client().no_proxy().build().expect("a client")
}
