//! A real SeaweedFS on loopback, with one bucket and one invented key.

use std::net::TcpListener;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::*;

pub const BUCKET: &str = "evidence";
const KEY: &str = "invented";

pub struct Seaweed {
    s3_url: String,
    filer_url: String,
    process: Child,
    _directory: TempDir,
}

impl Seaweed {
    pub async fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let identity = json!({"name": "test", "credentials": [{"accessKey": KEY, "secretKey": KEY}], "actions": ["Admin", "Read", "Write", "List"]});
        std::fs::write(
            directory.path().join("s3.json"),
            json!({"identities": [identity]}).to_string(),
        )
        .unwrap();
        // Nobody is given a port this low by chance, so they stay free.
        let mut free = (10_000 + fastrand::u16(..9_000)..20_000)
            .filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
        let mut weed = Command::new("weed");
        weed.env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", directory.path());
        let flags = "server -ip=127.0.0.1 -ip.bind=127.0.0.1 -dir=. -s3 -s3.config=s3.json -s3.port.iceberg=0 -master.telemetry=false -master.peers=none \
            -master.volumeSizeLimitMB=64 -volume.max=32 -volume.minFreeSpace=1MiB -filer.localSocket=filer.sock -s3.localSocket=s3.sock";
        weed.args(flags.split(' ')).current_dir(&directory);
        let [_, _, filer_url, s3_url] = ["master", "volume", "filer", "s3"].map(|service| {
            let port = free.next().unwrap();
            weed.arg(format!("-{service}.port={port}"))
                .arg(format!("-{service}.port.grpc={}", free.next().unwrap()));
            format!("http://127.0.0.1:{port}")
        });
        let process = weed
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        eventually("SeaweedFS stores files", async || {
            let stored = client
                .put(format!("{filer_url}/buckets/{BUCKET}/ready"))
                .body("yes")
                .send()
                .await
                .ok()?;
            client.get(&s3_url).send().await.ok()?;
            stored.status().is_success().then_some(())
        })
        .await;
        Self {
            s3_url,
            filer_url,
            process,
            _directory: directory,
        }
    }

    pub fn variables(&self) -> [(&str, &str); 3] {
        [
            ("AWS_ENDPOINT_URL", &self.s3_url),
            ("AWS_ACCESS_KEY_ID", KEY),
            ("AWS_SECRET_ACCESS_KEY", KEY),
        ]
    }

    /// Counts the objects in a folder of the bucket.
    pub async fn count(&self, folder: &str) -> usize {
        let filer = Api::new(&self.filer_url, "")
            .anonymous()
            .with_header("accept", "application/json");
        let path = format!("/buckets/{BUCKET}/{folder}/?limit=10000");
        let listing = Reply::of(filer.request(reqwest::Method::GET, &path)).await;
        listing.json["Entries"].as_array().map_or(0, Vec::len)
    }

    pub async fn kill(&mut self) {
        self.process.kill().await.unwrap();
    }
}
