//! A real Gitea sends signed webhooks, and gets its commit status and its comment back.

use std::net::TcpListener;

use nix::unistd::{User, geteuid};
use reqwest::Method;
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::*;

struct Gitea {
    api: Api,
    _process: Process,
    _directory: TempDir,
}

impl Gitea {
    async fn start() -> Self {
        let directory = TempDir::new().unwrap();
        // It refuses to be root.
        let user = if geteuid().is_root() { User::from_name("nobody") } else { User::from_uid(geteuid()) }
            .unwrap()
            .unwrap();
        // Nobody is given a port this low by chance, so it stays free.
        let port = (20_000 + fastrand::u16(..9_000)..30_000)
            .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
            .unwrap();
        let url = format!("http://127.0.0.1:{port}");
        let config = directory.path().join("app.ini");
        let settings = format!(
            "RUN_USER = {}\n[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = {url}\nDISABLE_SSH = true\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n[webhook]\nALLOWED_HOST_LIST = loopback\n\
             [cron.update_checker]\nENABLED = false\n[log]\nLEVEL = Error\n",
            user.name
        );
        std::fs::write(&config, settings).unwrap();
        for path in [directory.path(), &config] {
            std::os::unix::fs::chown(path, Some(user.uid.as_raw()), None).unwrap();
        }
        let gitea = |line: &str| {
            let mut command = Command::new("gitea");
            command
                .arg("--work-path")
                .arg(directory.path())
                .arg("--config")
                .arg(&config)
                .args(line.split(' '));
            command
                .env_clear()
                .env("PATH", std::env::var_os("PATH").unwrap())
                .env("HOME", directory.path())
                .env("USER", &user.name);
            command.current_dir(&directory).uid(user.uid.as_raw()).kill_on_drop(true);
            command
        };
        run(&mut gitea("migrate")).await.ok();
        run(&mut gitea("admin user create --username acme --random-password --email acme@example.com --admin --must-change-password=false")).await.ok();
        let token =
            run(&mut gitea("admin user generate-access-token --username acme --scopes all --raw")).await.ok();
        let (process, api) = (Process::start(&mut gitea("web")), Api::new(&url, &token));
        eventually("Gitea serves", async || api.request(Method::GET, "/api/healthz").send().await.ok()).await;
        Self { api, _process: process, _directory: directory }
    }

    /// A commit that it pushes itself, as for an edit in the browser.
    async fn commit(&self, file: &str, branches: Value) -> String {
        let mut change = branches;
        change["content"] = json!("aGVsbG8=");
        let made = self.api.post(&format!("/repos/acme/shop/contents/{file}"), change).await.expect(201);
        made["commit"]["sha"].as_str().unwrap().into()
    }

    async fn until_status(&self, commit: &str, state: &str) -> Value {
        eventually(state, async || {
            let combined =
                self.api.get(&format!("/repos/acme/shop/commits/{commit}/status")).await.expect(200);
            Some(combined["statuses"][0].clone()).filter(|status| status["status"] == state)
        })
        .await
    }
}

#[tokio::test]
async fn a_push_and_a_pull_request_become_tasks_and_hear_back() {
    let (app, gitea) = (App::calling_loopback().await, Gitea::start().await);
    app.write(
        "setup.yaml",
        include_str!("../../examples/gitea.yaml")
            .replace("https://git.example.com", &gitea.api.url)
            .replace("git.example.com", "127.0.0.1"),
    );
    let mut apply = app.cli(&["apply", "-f", "setup.yaml"]);
    run(apply.env("HOOK_SECRET", "s").env("GITEA_TOKEN", gitea.api.token.as_ref().unwrap())).await.ok();
    gitea
        .api
        .post("/user/repos", json!({"name": "shop", "auto_init": true, "default_branch": "main"}))
        .await
        .expect(201);
    for (event, content_type) in
        [("push", "json"), ("pull_request_only", "form"), ("pull_request_sync", "json")]
    {
        let config = json!({"url": format!("{}/hooks/default/gitea", app.url), "content_type": content_type, "secret": "s"});
        gitea
            .api
            .post(
                "/repos/acme/shop/hooks",
                json!({"type": "gitea", "active": true, "events": [event], "config": config}),
            )
            .await
            .expect(201);
    }
    let work = async |agent: &str, commit: &str, report: Value| {
        let lease = eventually("the commit's task comes", async || {
            let claimed =
                app.post(&format!("/agents/{agent}/claim"), json!({"wait_seconds": 1})).await.expect(200);
            Some(claimed["leases"][0].clone()).filter(|lease| lease["task"]["source"]["commit"] == commit)
        })
        .await;
        gitea.until_status(commit, "pending").await;
        app.fenced(&lease, "complete", report).await.expect(200);
        lease["task"].clone()
    };

    let pushed = gitea.commit("a.txt", json!({"branch": "main"})).await;
    let task = work("builder", &pushed, json!({"outcome": "succeeded"})).await;
    let status = gitea.until_status(&pushed, "success").await;
    assert!(
        status["context"] == "fencepost/builder"
            && status["target_url"].as_str().unwrap().ends_with(id(&task)),
        "{status}"
    );

    let proposed = gitea.commit("b.txt", json!({"branch": "main", "new_branch": "change"})).await;
    gitea
        .api
        .post("/repos/acme/shop/pulls", json!({"title": "A change", "head": "change", "base": "main"}))
        .await
        .expect(201);
    let task = work(
        "reviewer",
        &proposed,
        json!({"outcome": "failed", "retry": false, "reason": "```\n@acme **look**"}),
    )
    .await;
    assert_eq!([&task["source"]["pull_request"], &task["source"]["fork"]], [&json!(1), &json!(false)]);
    gitea.until_status(&proposed, "failure").await;
    let only_comment = async |phrase: &str| {
        eventually(phrase, async || {
            let comments = gitea.api.get("/repos/acme/shop/issues/1/comments").await.expect(200);
            assert!(comments[1].is_null(), "{comments}");
            comments[0]["body"].as_str().filter(|body| body.contains(phrase)).map(String::from)
        })
        .await
    };
    let markdown = json!({"Text": only_comment("Failed").await, "Mode": "comment", "Context": "acme/shop"});
    let html = gitea.api.post("/markdown", markdown).await.text;
    assert!(html.contains("**look**") && !html.contains("mention"), "{html}");

    let mended = gitea.commit("c.txt", json!({"branch": "change"})).await;
    work("reviewer", &mended, json!({"outcome": "succeeded", "result": "All good"})).await;
    only_comment("All good").await;
}
