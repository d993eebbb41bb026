//! What the server does for the dashboard. The pages themselves are tested in a browser, in `web/`.

use std::collections::HashMap;

use reqwest::Method;

use crate::support::*;

async fn redeem(app: &App, link: &str) -> Reply {
    app.anonymous()
        .post(
            "/sign-in/links/redeem",
            json!({"code": link.trim().split_once("/#/sign-in?code=").unwrap().1}),
        )
        .await
}

#[tokio::test]
async fn the_files_come_under_a_strict_policy_and_only_once() {
    let app = App::start().await;
    for (path, kind) in [
        ("/", "text/html"),
        ("/app.js", "javascript"),
        ("/app.css", "text/css"),
        ("/icon.svg", "svg"),
    ] {
        let file = Reply::of(app.anonymous().request(Method::GET, path)).await;
        assert!(
            file.status == 200
                && !file.text.is_empty()
                && file.header("content-type").unwrap().contains(kind)
        );
        let policy = file.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        let again = app
            .anonymous()
            .request(Method::GET, path)
            .header("if-none-match", file.header("etag").unwrap());
        assert_eq!(Reply::of(again).await.status, 304);
    }
}

#[tokio::test]
async fn a_link_signs_in_once_at_any_replica_and_then_runs_out() {
    let mut app = App::start().await;
    let printed = app
        .server
        .process
        .until_printed("Open the dashboard: ")
        .await;
    app.server
        .process
        .stop(nix::sys::signal::Signal::SIGTERM)
        .await;
    let log = app.server.process.log();
    app.revive().await;
    let replies = futures_util::future::join_all((0..4).map(|_| redeem(&app, &printed))).await;
    let [session] = &Vec::from_iter(replies.iter().filter(|reply| reply.status == 200))[..] else {
        panic!("one should win")
    };
    assert!(time(&session.json["expires_at"]) < chrono::Utc::now() + chrono::TimeDelta::hours(13));
    let browser = app.with_token(session.json["token"].as_str().unwrap());
    assert_eq!(
        browser.get("/me").await.expect(200),
        app.get("/me").await.expect(200)
    );
    assert!(!log.contains(printed.split_once('=').unwrap().1));

    let minted = app
        .post("/tokens", json!({"subject": "s", "scopes": ["admin"]}))
        .await
        .expect(201);
    let link = app
        .with_token(minted["token"].as_str().unwrap())
        .post("/sign-in/links", json!({}))
        .await
        .expect(201);
    app.delete(&format!("/tokens/{}", id(&minted)))
        .await
        .expect(204);
    redeem(&app, link["url"].as_str().unwrap())
        .await
        .expect(401);

    let link = browser.post("/sign-in/links", json!({})).await.expect(201);
    app.database
        .execute("update fencepost.sign_in_links set expires_at = now()")
        .await;
    redeem(&app, link["url"].as_str().unwrap()).await.refused(
        401,
        "unauthenticated",
        "fencepost dashboard",
    );
}

#[tokio::test]
async fn a_link_is_no_way_round_self_approval() {
    let app = App::with_agent(json!({"requires_approval": true})).await;
    app.create(json!({})).await;
    let session = redeem(&app, &app.run("dashboard").await.ok())
        .await
        .expect(200);
    let browser = app.with_token(session["token"].as_str().unwrap());
    browser
        .decide(&browser.pending().await, json!({}))
        .await
        .refused(403, "self_approval", "");
}

/// Covers the ways in which sign-in goes wrong. `web/` tests it with a real provider.
#[tokio::test]
async fn a_code_is_traded_only_with_the_issuer_that_gave_it() {
    let app = App::calling_loopback().await;
    let peer = Peer::start().await;
    let signer = Signer::new("k");
    let endpoints = json!({"issuer": peer.url, "authorization_endpoint": format!("{}/auth?x=1", peer.url), "token_endpoint": format!("{}/token", peer.url)});
    peer.answer("/.well-known/openid-configuration", 200, endpoints);
    let mut issuer = json!({"issuer": peer.url, "audience": "web", "public_key_pem": signer.pem(), "rules": [{"claims": {"sub": "reviewer"}, "scopes": ["tasks:read"]}]});
    app.put("/issuers/hidden", issuer.clone()).await.expect(201);
    issuer["sign_in"] = json!({"client_id": "web", "scopes": ["groups"]});
    let redirect_uri =
        app.put("/issuers/login", issuer.clone()).await.expect(201)["redirect_uri"].clone();
    app.put("/issuers/other", issuer).await.expect(201);
    let anyone = app.anonymous();
    assert_eq!(
        pluck(&anyone.all("/sign-in/issuers?tenant=default").await, "name"),
        json!(["login", "other"])
    );
    assert_eq!(
        anyone.all("/sign-in/issuers?tenant=absent").await,
        json!([])
    );

    let start =
        json!({"tenant": "default", "issuer": "login", "state": "a&b", "code_challenge": "c"});
    let pairs = |text: &str| {
        HashMap::<String, String>::from_iter(form_urlencoded::parse(text.as_bytes()).into_owned())
    };
    let query = |url: &str| json!(pairs(url.split_once('?').unwrap().1));
    let asked = query(
        anyone.post("/sign-in/oidc/start", start).await.expect(200)["url"]
            .as_str()
            .unwrap(),
    );
    assert_eq!(
        [
            &asked["x"],
            &asked["state"],
            &asked["scope"],
            &asked["code_challenge_method"]
        ],
        ["1", "a&b", "openid groups", "S256"]
    );
    assert_eq!(asked["redirect_uri"], redirect_uri);

    let browser = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .build()
        .unwrap();
    let back = Reply::of(browser.get(format!(
        "{}?code=CODE&state=s",
        redirect_uri.as_str().unwrap()
    )))
    .await;
    let code = query(back.header("location").unwrap())["code"].clone();
    let finish = async |issuer: &str| {
        anyone
            .post(
                "/sign-in/oidc/finish",
                json!({"tenant": "default", "issuer": issuer, "code": code, "code_verifier": "v"}),
            )
            .await
    };
    finish("other")
        .await
        .refused(401, "unauthenticated", "another issuer");
    assert!(peer.asked("/token").is_empty());

    peer.answer("/token", 400, json!({"error": "invalid_grant"}));
    finish("login")
        .await
        .refused(401, "unauthenticated", "invalid_grant");
    let token = |subject: &str, audience: &str| {
        signer.token(&peer.url, json!({"aud": audience, "sub": subject}))
    };
    peer.answer(
        "/token",
        200,
        json!({"id_token": token("stranger", "web"), "access_token": "opaque"}),
    );
    finish("login")
        .await
        .refused(403, "insufficient_scope", "no rule");
    let fitting = token("reviewer", "web");
    peer.answer(
        "/token",
        200,
        json!({"id_token": token("reviewer", "elsewhere"), "access_token": fitting}),
    );
    assert_eq!(finish("login").await.expect(200)["token"], fitting);
    let sent = pairs(&peer.asked("/token")[0].text);
    assert_eq!(
        [&sent["code"], &sent["code_verifier"], &sent["client_id"]],
        ["CODE", "v", "web"]
    );
}

#[tokio::test]
async fn a_queue_says_whether_a_worker_has_come() {
    let app = App::with_agent(json!({})).await;
    app.agent("idle", json!({"paused": true})).await;
    app.create(json!({})).await;
    app.create(json!({})).await;
    assert_eq!(
        app.get("/queues/worker").await.expect(200)["worker_seen_at"],
        Value::Null
    );
    app.next_lease().await;
    let (_server, replica) = app.replica().await;
    let queue = eventually("another replica knows", async || {
        Some(replica.get("/queues/worker").await.expect(200))
            .filter(|queue| queue["worker_seen_at"].is_string())
    })
    .await;
    assert_eq!(
        [&queue["backlog"]["ready"], &queue["backlog"]["active"]],
        [1, 1]
    );
    assert_eq!(
        pluck(&app.all("/queues?limit=1").await, "paused"),
        json!([true, false])
    );
    let bound = app
        .mint(json!({"subject": "s", "scopes": ["tasks:read"], "agent": "idle"}))
        .await;
    assert_eq!(
        pluck(&bound.all("/queues?").await, "agent"),
        json!(["idle"])
    );
    bound.get("/queues/worker").await.expect(403);

    let stats = app.get("/stats").await.expect(200);
    let with_waits = Vec::from_iter(
        stats["series"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|step| step["waits"]["max_ms"].is_u64()),
    );
    assert!(
        with_waits.len() == 1 && with_waits[0]["waits"] == stats["waits"],
        "{stats}"
    );
}

#[tokio::test]
async fn events_can_be_read_backwards() {
    let app = App::with_agent(json!({})).await;
    for _ in 0..3 {
        app.create(json!({})).await;
        app.work(Value::Null).await;
    }
    for filter in ["", "&type=task.created", "&type=tenant.created"] {
        let mut seen = Vec::new();
        let mut cursor = String::new();
        loop {
            let page = app
                .get(&format!(
                    "/events?order=newest&limit=2&cursor={cursor}{filter}"
                ))
                .await
                .expect(200);
            seen.extend(page["items"].as_array().unwrap().clone());
            cursor = page["next_cursor"].as_str().unwrap().into();
            if page["has_more"] == false {
                break;
            }
        }
        seen.reverse();
        assert!(!seen.is_empty());
        assert_eq!(
            json!(seen),
            app.all(&format!("/events?limit=200{filter}")).await
        );
    }
    app.get("/events/stream?order=newest")
        .await
        .refused(400, "malformed_request", "order");
}

#[tokio::test]
async fn deliveries_can_be_listed_by_outcome() {
    let app = App::with_agent(json!({})).await;
    app.put(
        "/hooks/in",
        json!({"scheme": "bearer", "routes": [{"agent": "worker", "title": "{{ body.name }}"}]}),
    )
    .await
    .expect(201);
    for body in ["{}", r#"{"name": "n"}"#] {
        Reply::of(app.request(Method::POST, "/hooks/default/in").body(body))
            .await
            .expect(202);
    }
    for outcome in ["error", "routed"] {
        let listed = app
            .run(&format!("hook deliveries in --outcome {outcome} --json"))
            .await
            .json();
        assert_eq!(pluck(&listed["items"], "outcome"), json!([outcome]));
    }
}

#[tokio::test]
async fn a_queue_says_what_holds_it() {
    let app =
        App::with_agent(json!({"budgets": [{"attempts": 1, "window_seconds": 31_536_000}]})).await;
    app.agent("empty", json!({})).await;
    let held = async |agent: &str| {
        app.get(&format!("/queues/{agent}")).await.expect(200)["blocked_by"].clone()
    };
    assert_eq!(held("worker").await, Value::Null);
    app.succeed(&app.new_lease().await).await.expect(200);
    app.create(json!({})).await;
    let block = held("worker").await;
    assert!(
        block["kind"] == "budget" && block["until"].is_string(),
        "{block}"
    );
    app.agent("delayed", json!({})).await;
    app.create(json!({"agent": "delayed", "run_at": "2999-01-01T00:00:00Z"}))
        .await;
    for (ready, agents) in [
        (true, json!(["delayed", "worker"])),
        (false, json!(["empty"])),
    ] {
        let listed = app.all(&format!("/queues?ready={ready}&limit=1")).await;
        assert_eq!(pluck(&listed, "agent"), agents);
    }

    app.operator()
        .post("/tenants/default/pause", "")
        .await
        .expect(200);
    assert_says(held("empty").await, &["paused the tenant"]);
}

#[tokio::test]
async fn the_hooks_that_have_failed_lately_are_listed() {
    let app = App::with_agent(json!({})).await;
    let route = json!({"agent": "worker", "title": "{{ body.missing.field }}"});
    for name in ["broken", "old", "quiet", "refusing"] {
        let hook = json!({"scheme": "bearer", "routes": [route]});
        app.put(&format!("/hooks/{name}"), hook).await.expect(201);
    }
    let send = async |api: &Api, name: &str| {
        Reply::of(
            api.request(Method::POST, &format!("/hooks/default/{name}"))
                .body("{}"),
        )
        .await
    };
    for name in ["broken", "old"] {
        send(&app, name).await;
    }
    send(&app.with_token("wrong"), "refusing").await.expect(401);
    app.database
        .execute("update fencepost.deliveries set received_at = now() - interval '25 hours' where hook = 'old'")
        .await;
    let failures = app.all("/hook-failures?limit=1").await;
    assert_eq!(pluck(&failures, "hook"), json!(["broken", "refusing"]));
    assert_says(&failures[0]["detail"], &["title"]);
}

#[tokio::test]
async fn the_log_is_searched_by_text_id_actor_and_time() {
    let app = App::with_agent(json!({})).await;
    let bot = app
        .mint(json!({"subject": "Bot-50%", "scopes": ["tasks:write"]}))
        .await;
    let first = app.create(json!({})).await;
    let second = bot.create(json!({})).await;
    let run = app.begin("steps: {wait: {kind: signal}}", json!({})).await;
    bot.steer(&run, "cancel", json!({})).await.expect(200);
    assert_eq!(
        app.until_ended(&run, "cancelled").await["cancelled_by"]["subject"],
        "Bot-50%"
    );

    let tasks = async |filter: &str| {
        pluck(
            &app.all(&format!("/events?type=task.*&{filter}")).await,
            "task_id",
        )
    };
    for filter in ["search=bot-50%25", "search=%25", "actor=Bot-50%25"] {
        assert_eq!(tasks(filter).await, json!([second["id"]]), "{filter}");
    }
    assert_eq!(tasks("actor=Bot").await, json!([]));
    assert_eq!(
        tasks(&format!("search={}", id(&first))).await,
        json!([first["id"]])
    );
    let before = second["created_at"].as_str().unwrap();
    assert_eq!(
        tasks(&format!("before={before}")).await,
        json!([first["id"]])
    );
    let of_run = app.all(&format!("/events?search={}", id(&run))).await;
    assert_says(pluck(&of_run, "type"), &["run.created", "run.cancelled"]);
    app.get("/events?search=%00")
        .await
        .refused(400, "malformed_request", "search");
}

#[tokio::test]
async fn a_failed_for_each_points_at_the_item_that_failed() {
    let app = App::with_agent(json!({"max_attempts": 1})).await;
    let yaml = "steps: {each: {kind: task, agent: worker, for_each: '{{ input }}', input: '{{ item }}', on_error: continue, max_parallel: 2}}";
    let run = app.begin(yaml, json!(["bad", "good", "last"])).await;
    let failing = app.next_lease().await;
    app.fail(&failing).await.expect(200);
    app.work(json!(1)).await;
    app.work(json!(2)).await;
    let step = app.until_step(&run, "each", "failed").await;
    assert_eq!(step["task_id"], failing["task"]["id"]);
    let step = app
        .get(&format!("/runs/{}/steps/each", id(&run)))
        .await
        .expect(200);
    assert_eq!(step["input"], "bad");
}
