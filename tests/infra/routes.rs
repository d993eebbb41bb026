//! Every route in the OpenAPI document, called with no token, with too few scopes, and by another
//! tenant.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Method;

use crate::support::*;

const TENANT_SCOPES: [&str; 7] = [
    "tasks:read",
    "tasks:write",
    "tasks:work",
    "approvals:decide",
    "config:read",
    "config:write",
    "audit:read",
];

/// What a route does for an admin of another tenant, who names the first tenant's things.
#[derive(Clone, Copy, Debug)]
enum Stranger {
    /// The route answers 404, exactly as for things that do not exist.
    NotFound,
    /// The route answers 200, with 404 for each item.
    ItemsNotFound,
    /// The route answers 422, because the stranger's tenant has no such agent.
    NoSuchAgent,
    /// The route works on the stranger's own tenant, and shows nothing of the first.
    OwnTenant,
    /// The route answers 403, because it is for operators.
    Forbidden,
}

enum Access {
    Public,
    /// The route takes no token, and refuses the table's request with this status.
    SignIn(u16),
    /// The route takes a signature, or a token for the `bearer` scheme, which this table uses.
    Webhook,
    /// The route's address is its only secret.
    Callback,
    /// The route needs any one of these scopes. An empty list admits any token.
    Token(&'static [&'static str], Stranger),
}

#[rustfmt::skip]
fn table() -> Vec<(&'static str, Access, &'static str)> {
    use Access::*;
    use Stranger::*;
    let read = &["tasks:read"];
let write = &["tasks:write"];
let work = &["tasks:work"];
    let read_config = &["config:read"];
let write_config = &["config:write"];
    let events = &["tasks:read", "audit:read"];
let tokens = &["admin", "operator"];
let operator = &["operator"];
    let admin = &["admin"];
    let grant = r#"{"subject": "s", "scopes": ["tasks:read"]}"#;
    vec![
        ("GET /health/live", Public, ""),
        ("GET /health/ready", Public, ""),
        ("GET /api/v1/health", Public, ""),
        ("GET /api/v1/health/scheduler", Public, ""),
        ("GET /.well-known/jwks.json", Public, ""),
        ("GET /api/v1/sign-in/issuers", SignIn(400), ""),
        ("POST /api/v1/sign-in/links/redeem", SignIn(401), r#"{"code": "$FENCE"}"#),
        ("POST /api/v1/sign-in/oidc/start", SignIn(404), r#"{"tenant": "default", "issuer": "own", "state": "s", "code_challenge": "c"}"#),
        ("POST /api/v1/sign-in/oidc/finish", SignIn(404), r#"{"tenant": "default", "issuer": "own", "code": "c", "code_verifier": "v"}"#),
        ("PUT /api/v1/session", Token(&[], OwnTenant), ""),
        ("DELETE /api/v1/session", SignIn(204), ""),
        ("POST /api/v1/sign-in/links", Token(admin, OwnTenant), ""),
        ("POST /api/v1/messages", Token(&["tasks:write", "tasks:work"], NoSuchAgent), r#"{"to": "worker", "body": 1}"#),
        ("GET /api/v1/messages/{id}", Token(&["tasks:write", "tasks:work"], NotFound), ""),
        ("POST /api/v1/attempts/{id}/reply", Token(work, NotFound), r#"{"fence": "$FENCE", "body": 1}"#),
        ("GET /api/v1/queues", Token(read, OwnTenant), ""),
        ("GET /api/v1/queues/{agent}", Token(read, NotFound), ""),
        ("GET /api/v1/runs/{id}/steps/{step}", Token(read, NotFound), ""),
        ("POST /hooks/{tenant}/{hook}", Webhook, "{}"),
        ("POST /hooks/{tenant}/{hook}/{rest}", Webhook, "{}"),
        ("POST /callbacks/{id}/{token}", Callback, "{}"),
        ("GET /metrics", Token(&["metrics:read"], Forbidden), ""),
        ("GET /api/v1/metrics", Token(&["metrics:read"], Forbidden), ""),
        ("GET /api/v1/me", Token(&[], OwnTenant), ""),
        ("GET /api/v1/tenants", Token(operator, Forbidden), ""),
        ("POST /api/v1/tenants", Token(operator, Forbidden), r#"{"slug": "third"}"#),
        ("POST /api/v1/tenants/{slug}/tokens", Token(operator, Forbidden), grant),
        ("GET /api/v1/tenants/{slug}/limits", Token(operator, Forbidden), ""),
        ("PUT /api/v1/tenants/{slug}/limits", Token(operator, Forbidden), r#"{"max_queued_tasks": 1}"#),
        ("GET /api/v1/tenants/{slug}", Token(operator, Forbidden), ""),
        ("DELETE /api/v1/tenants/{slug}", Token(operator, Forbidden), ""),
        ("POST /api/v1/tenants/{slug}/suspend", Token(operator, Forbidden), ""),
        ("POST /api/v1/tenants/{slug}/unsuspend", Token(operator, Forbidden), ""),
        ("POST /api/v1/tenants/{slug}/pause", Token(operator, Forbidden), ""),
        ("POST /api/v1/tenants/{slug}/resume", Token(operator, Forbidden), ""),
        ("GET /api/v1/installation", Token(operator, Forbidden), ""),
        ("POST /api/v1/installation/pause", Token(operator, Forbidden), ""),
        ("POST /api/v1/installation/resume", Token(operator, Forbidden), ""),
        ("GET /api/v1/tenants/{slug}/tokens", Token(operator, Forbidden), ""),
        ("GET /api/v1/tenants/{slug}/retention", Token(operator, Forbidden), ""),
        ("PUT /api/v1/tenants/{slug}/retention", Token(operator, Forbidden), r#"{"events_seconds": 1}"#),
        ("GET /api/v1/keys", Token(operator, Forbidden), ""),
        ("POST /api/v1/keys/rotate", Token(operator, Forbidden), ""),
        ("POST /api/v1/keys/master/add", Token(operator, Forbidden), ""),
        ("POST /api/v1/keys/master/retire", Token(operator, Forbidden), ""),
        ("GET /api/v1/audit", Token(&["audit:read", "operator"], OwnTenant), ""),
        ("GET /api/v1/issuers", Token(admin, OwnTenant), ""),
        ("GET /api/v1/issuers/{name}", Token(admin, NotFound), ""),
        ("DELETE /api/v1/issuers/{name}", Token(admin, NotFound), ""),
        ("GET /api/v1/secrets", Token(admin, OwnTenant), ""),
        ("GET /api/v1/secrets/{name}", Token(admin, NotFound), ""),
        ("DELETE /api/v1/secrets/{name}", Token(admin, NotFound), ""),
        ("GET /api/v1/tokens", Token(tokens, OwnTenant), ""),
        ("POST /api/v1/tokens", Token(tokens, OwnTenant), grant),
        ("DELETE /api/v1/tokens/{id}", Token(tokens, NotFound), ""),
        ("GET /api/v1/agents", Token(read_config, OwnTenant), ""),
        ("GET /api/v1/agents/{name}", Token(read_config, NotFound), ""),
        ("DELETE /api/v1/agents/{name}", Token(write_config, NotFound), ""),
        ("POST /api/v1/agents/{name}/claim", Token(work, NotFound), ""),
        ("GET /api/v1/hooks", Token(read_config, OwnTenant), ""),
        ("GET /api/v1/hooks/{name}", Token(read_config, NotFound), ""),
        ("GET /api/v1/hooks/{name}/deliveries", Token(read, NotFound), ""),
        ("GET /api/v1/deliveries/{id}", Token(read, NotFound), ""),
        ("POST /api/v1/deliveries/{id}/replay", Token(write, NotFound), ""),
        ("GET /api/v1/hooks/{name}/refusals", Token(read, NotFound), ""),
        ("POST /api/v1/hooks/{name}/dry-run", Token(read_config, NotFound), ""),
        ("GET /api/v1/schedules", Token(read_config, OwnTenant), ""),
        ("GET /api/v1/schedules/{name}", Token(read_config, NotFound), ""),
        ("DELETE /api/v1/schedules/{name}", Token(write_config, NotFound), ""),
        ("GET /api/v1/schedules/{name}/upcoming", Token(read_config, NotFound), ""),
        ("GET /api/v1/schedules/{name}/history", Token(&["tasks:read", "config:read"], NotFound), ""),
        ("POST /api/v1/schedules/{name}/trigger", Token(&["tasks:write", "config:write"], NotFound), ""),
        ("PUT /api/v1/schedules/{name}", Token(write_config, NoSuchAgent), r#"{"cron": "@daily", "agent": "worker"}"#),
        ("GET /api/v1/subscriptions", Token(read_config, OwnTenant), ""),
        ("GET /api/v1/subscriptions/{name}", Token(read_config, NotFound), ""),
        ("DELETE /api/v1/subscriptions/{name}", Token(write_config, NotFound), ""),
        ("GET /api/v1/subscriptions/{name}/deliveries", Token(read_config, NotFound), ""),
        ("POST /api/v1/subscriptions/{name}/replay", Token(write_config, NotFound), ""),
        ("POST /api/v1/subscriptions/{name}/test", Token(write_config, NotFound), ""),
        ("PUT /api/v1/subscriptions/{name}", Token(write_config, NoSuchAgent), r#"{"kind": "webhook", "url": "http://127.0.0.1:1", "secrets": ["AAAA"], "agent": "worker"}"#),
        ("DELETE /api/v1/hooks/{name}", Token(write_config, NotFound), ""),
        ("GET /api/v1/tasks", Token(read, OwnTenant), ""),
        ("POST /api/v1/tasks", Token(write, NoSuchAgent), r#"{"title": "t", "agent": "worker"}"#),
        ("POST /api/v1/batch/tasks", Token(write, OwnTenant), r#"{"items": [{"title": "t", "agent": "worker"}]}"#),
        ("GET /api/v1/tasks/{id}", Token(read, NotFound), ""),
        ("GET /api/v1/tasks/{id}/attempts", Token(read, NotFound), ""),
        ("POST /api/v1/tasks/{id}/attempts", Token(work, NotFound), ""),
        ("POST /api/v1/tasks/{id}/assign", Token(write, NotFound), r#"{"agent": "worker"}"#),
        ("POST /api/v1/tasks/{id}/cancel", Token(write, NotFound), ""),
        ("POST /api/v1/tasks/{id}/retry", Token(write, NotFound), ""),
        ("POST /api/v1/tasks/{id}/resolve", Token(work, NotFound), r#"{"outcome": "failed", "fence": "$FENCE"}"#),
        ("POST /api/v1/attempts/{id}/heartbeat", Token(work, NotFound), r#"{"fence": "$FENCE"}"#),
        ("POST /api/v1/attempts/{id}/complete", Token(work, NotFound), r#"{"fence": "$FENCE", "outcome": "failed"}"#),
        ("POST /api/v1/attempts/{id}/complete-and-claim", Token(work, NotFound), r#"{"complete": {"fence": "$FENCE", "outcome": "failed"}}"#),
        ("POST /api/v1/attempts/{id}/abandon", Token(work, NotFound), r#"{"fence": "$FENCE"}"#),
        ("POST /api/v1/attempts/{id}/release", Token(work, NotFound), r#"{"fence": "$FENCE"}"#),
        ("POST /api/v1/attempts/{id}/takeover", Token(work, NotFound), ""),
        ("POST /api/v1/attempts/{id}/logs", Token(work, NotFound), r#"{"fence": "$FENCE", "entries": []}"#),
        ("GET /api/v1/attempts/{id}/logs", Token(read, NotFound), ""),
        ("GET /api/v1/attempts/{id}/logs/stream", Token(read, NotFound), ""),
        ("POST /api/v1/attempts/{id}/artifacts", Token(work, NotFound), "content"),
        ("GET /api/v1/attempts/{id}/artifacts", Token(read, NotFound), ""),
        ("GET /api/v1/artifacts/{digest}", Token(&["tasks:read", "tasks:work"], NotFound), ""),
        ("GET /api/v1/runners", Token(&["tasks:read", "config:read"], OwnTenant), ""),
        ("GET /api/v1/runners/{name}", Token(&["tasks:read", "config:read"], NotFound), ""),
        ("DELETE /api/v1/runners/{name}", Token(admin, NotFound), ""),
        ("PUT /api/v1/runners/{name}/inventory", Token(work, NotFound), r#"{"instance_id": "ins_06fs1r5pd9r3b2c4qk7m0e8v1g", "inventory": {}}"#),
        ("POST /api/v1/prepare", Token(write, OwnTenant), r#"{"title": "t", "agent": "worker", "skill": "own"}"#),
        ("GET /api/v1/approvals", Token(read, OwnTenant), ""),
        ("GET /api/v1/approvals/{id}", Token(&["tasks:read", "tasks:work"], NotFound), ""),
        ("POST /api/v1/approvals/{id}/decision", Token(&["approvals:decide"], NotFound), r#"{"decision": "reject", "digest": "$DIGEST"}"#),
        ("POST /api/v1/attempts/{id}/approvals", Token(work, NotFound), r#"{"fence": "$FENCE", "title": "t"}"#),
        ("GET /api/v1/tasks/{id}/receipt", Token(read, NotFound), ""),
        ("GET /api/v1/tasks/{id}/skills/{name}", Token(&["tasks:read", "tasks:work"], NotFound), ""),
        ("GET /api/v1/skills", Token(read_config, OwnTenant), ""),
        ("GET /api/v1/skills/{name}", Token(read_config, NotFound), ""),
        ("GET /api/v1/skills/{name}/versions", Token(read_config, NotFound), ""),
        ("GET /api/v1/skills/{name}/versions/{digest}", Token(read_config, NotFound), ""),
        ("DELETE /api/v1/skills/{name}", Token(write_config, NotFound), ""),
        ("GET /api/v1/workflows", Token(read_config, OwnTenant), ""),
        ("GET /api/v1/workflows/{name}", Token(read_config, NotFound), ""),
        ("DELETE /api/v1/workflows/{name}", Token(write_config, NotFound), ""),
        ("PUT /api/v1/workflows/{name}", Token(write_config, NoSuchAgent), r#"{"steps": {"a": {"kind": "task", "agent": "worker"}}}"#),
        ("POST /api/v1/workflows/{name}/prepare", Token(write, NotFound), ""),
        ("POST /api/v1/workflows/{name}/runs", Token(write, NotFound), ""),
        ("GET /api/v1/runs", Token(read, OwnTenant), ""),
        ("GET /api/v1/runs/{id}", Token(read, NotFound), ""),
        ("GET /api/v1/runs/{id}/tasks", Token(read, NotFound), ""),
        ("GET /api/v1/runs/{id}/receipt", Token(read, NotFound), ""),
        ("POST /api/v1/runs/{id}/pause", Token(write, NotFound), ""),
        ("POST /api/v1/runs/{id}/resume", Token(write, NotFound), ""),
        ("POST /api/v1/runs/{id}/cancel", Token(write, NotFound), ""),
        ("POST /api/v1/runs/{id}/retry", Token(write, NotFound), ""),
        ("POST /api/v1/runs/{id}/resolve", Token(admin, NotFound), r#"{"step": "own", "outcome": "failed"}"#),
        ("POST /api/v1/runs/{id}/signals/{name}", Token(write, NotFound), ""),
        ("POST /api/v1/attempts/{id}/tasks", Token(work, NotFound), r#"{"fence": "$FENCE", "task": {"title": "t"}}"#),
        ("POST /api/v1/attempts/{id}/pushes", Token(work, NotFound), r#"{"fence": "$FENCE", "commit": "5d1c0a7e93b24f68a0c3e17d94b6f2085ac7e3d1"}"#),
        ("POST /api/v1/attempts/{id}/steering", Token(work, NotFound), r#"{"fence": "$FENCE"}"#),
        ("POST /api/v1/attempts/{id}/checkpoints", Token(work, NotFound), r#"{"fence": "$FENCE", "name": "n", "value": 1}"#),
        ("GET /api/v1/attempts/{id}/checkpoints", Token(&["tasks:read", "tasks:work"], NotFound), ""),
        ("GET /api/v1/attempts/{id}/conversation", Token(work, NotFound), ""),
        ("PUT /api/v1/attempts/{id}/conversation", Token(work, NotFound), r#"{"fence": "$FENCE", "history": 1}"#),
        ("POST /api/v1/attempts/{id}/children/{task_id}/steering", Token(work, NotFound), r#"{"fence": "$FENCE", "text": "More"}"#),
        ("POST /api/v1/tasks/{id}/steering", Token(write, NotFound), r#"{"text": "More"}"#),
        ("GET /api/v1/tasks/{id}/steering", Token(read, NotFound), ""),
        ("POST /api/v1/forges/check", Token(write_config, OwnTenant), ""),
        ("GET /api/v1/tasks/{id}/children", Token(&["tasks:read", "tasks:work"], NotFound), ""),
        ("GET /api/v1/memory/{scope}", Token(&["tasks:read", "tasks:work"], OwnTenant), ""),
        ("GET /api/v1/memory/{scope}/{key}", Token(&["tasks:read", "tasks:work"], NotFound), ""),
        ("DELETE /api/v1/memory/{scope}/{key}", Token(&["tasks:write", "tasks:work"], NotFound), ""),
        ("POST /api/v1/batch/heartbeats", Token(work, ItemsNotFound), r#"{"items": [{"attempt_id": "$ATTEMPT", "fence": "$FENCE"}]}"#),
        ("POST /api/v1/batch/completions", Token(work, ItemsNotFound), r#"{"items": [{"attempt_id": "$ATTEMPT", "fence": "$FENCE", "outcome": "failed"}]}"#),
        ("POST /api/v1/bulk/cancel", Token(write, OwnTenant), r#"{"filter": {"state": "active"}}"#),
        ("POST /api/v1/bulk/retry", Token(write, OwnTenant), r#"{"filter": {"state": "uncertain"}}"#),
        ("GET /api/v1/budgets", Token(&["tasks:read", "config:read"], OwnTenant), ""),
        ("PUT /api/v1/budgets", Token(write_config, OwnTenant), r#"{"budgets": [{"attempts": 1}]}"#),
        ("GET /api/v1/usage", Token(read, OwnTenant), ""),
        ("GET /api/v1/stats", Token(read, OwnTenant), ""),
        ("GET /api/v1/repositories/work", Token(read, OwnTenant), ""),
        ("GET /api/v1/repositories/sums", Token(read, OwnTenant), ""),
        ("GET /api/v1/hook-failures", Token(read, OwnTenant), ""),
        ("GET /api/v1/approvals/{id}/context", Token(read, NotFound), ""),
        ("GET /api/v1/events", Token(events, OwnTenant), ""),
        ("GET /api/v1/events/stream", Token(events, OwnTenant), ""),
        // These come last, since they give the stranger things of the same names.
        ("POST /api/v1/runners/{name}/instances", Token(work, OwnTenant), ""),
        ("PUT /api/v1/skills/{name}", Token(write_config, OwnTenant), r#"{"files": {"SKILL.md": "---\nname: own\ndescription: d\n---"}}"#),
        ("PUT /api/v1/agents/{name}", Token(write_config, OwnTenant), r#"{"paused": true}"#),
        ("PUT /api/v1/apply", Token(write_config, OwnTenant), r#"{"agents": {"worker": {"max_attempts": 9}}}"#),
        ("PUT /api/v1/hooks/{name}", Token(write_config, OwnTenant), r#"{"scheme": "bearer"}"#),
        ("PUT /api/v1/issuers/{name}", Token(admin, OwnTenant), r#"{"issuer": "https://example.com", "audience": "a", "rules": []}"#),
        ("PUT /api/v1/memory/{scope}/{key}", Token(&["tasks:write", "tasks:work"], OwnTenant), r#"{"value": 1}"#),
        ("PUT /api/v1/secrets/{name}", Token(admin, OwnTenant), r#"{"value": "v"}"#),
    ]
}

/// The first tenant's things.
struct Things {
    lease: Value,
    token: String,
    delivery: String,
    approval: Value,
    skill: Value,
    run: Value,
    message: Value,
}

impl Things {
    async fn make(app: &App) -> Self {
        app.agent(
            "worker",
            json!({"description": "PRIVATE", "lease_seconds": 3_600}),
        )
        .await;
        app.put(
            "/hooks/inbox",
            json!({"scheme": "bearer", "description": "PRIVATE"}),
        )
        .await
        .expect(201);
        app.put(
            "/secrets/own",
            json!({"value": "v", "description": "PRIVATE"}),
        )
        .await
        .expect(201);
        let issuer = json!({"issuer": "PRIVATE", "audience": "a", "public_key_pem": Signer::new("k").pem(), "rules": []});
        app.put("/issuers/own", issuer).await.expect(201);
        let schedule =
            json!({"at": "2999-01-01T00:00:00Z", "agent": "worker", "description": "PRIVATE"});
        app.put("/schedules/own", schedule).await.expect(201);
        let subscription = json!({"kind": "webhook", "url": "http://127.0.0.1:1/PRIVATE", "secrets": ["AAAA"], "events": ["task.failed"]});
        app.put("/subscriptions/own", subscription)
            .await
            .expect(201);
        let delivery = Reply::of(app.request(Method::POST, "/hooks/default/inbox"))
            .await
            .expect(202);
        let token = app
            .post(
                "/tokens",
                json!({"subject": "PRIVATE", "scopes": ["tasks:read"]}),
            )
            .await
            .expect(201);
        let skill = app.push_skill("own", "", "PRIVATE").await.expect(201);
        app.create(json!({"title": "PRIVATE", "skill": "own"}))
            .await;
        let lease = app.next_lease().await;
        app.upload(&lease, "", "PRIVATE").await.expect(201);
        app.post("/runners/own/instances", json!({"version": "PRIVATE"}))
            .await
            .expect(201);
        let approval = app
            .fenced(&lease, "approvals", json!({"title": "PRIVATE"}))
            .await
            .expect(201);
        app.put("/memory/_tenant/own", json!({"value": "PRIVATE"}))
            .await
            .expect(201);
        app.workflow(
            "own",
            "{description: PRIVATE, steps: {own: {kind: signal}, back: {kind: callback}}}",
        )
        .await;
        Self {
            run: app
                .start_run("own", json!({"title": "PRIVATE"}))
                .await
                .expect(201),
            message: app
                .post("/messages", json!({"to": "worker", "body": "PRIVATE"}))
                .await
                .expect(201),
            approval,
            skill,
            lease,
            token: id(&token).into(),
            delivery: delivery["delivery_id"].as_str().unwrap().into(),
        }
    }

    fn request(&self, api: &Api, route: &str, body: &str) -> reqwest::RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        let attempt = id(&self.lease["attempt"]);
        let path = [
            ("tasks/{id}", format!("tasks/{}", id(&self.lease["task"]))),
            ("attempts/{id}", format!("attempts/{attempt}")),
            ("tokens/{id}", format!("tokens/{}", self.token)),
            ("deliveries/{id}", format!("deliveries/{}", self.delivery)),
            ("runs/{id}", format!("runs/{}", id(&self.run))),
            (
                "{id}/{token}",
                format!(
                    "{}/{}",
                    id(&self.run),
                    self.lease["fence"].as_str().unwrap()
                ),
            ),
            ("messages/{id}", format!("messages/{}", id(&self.message))),
            ("{scope}", "_tenant".into()),
            ("{task_id}", id(&self.lease["task"]).into()),
            ("{key}", "own".into()),
            ("{step}", "own".into()),
            ("{agent}", "worker".into()),
            ("agents/{name}", "agents/worker".into()),
            ("hooks/{name}", "hooks/inbox".into()),
            ("{tenant}/{hook}", "default/inbox".into()),
            ("{name}", "own".into()),
            (
                "approvals/{id}",
                format!("approvals/{}", id(&self.approval)),
            ),
            (
                "versions/{digest}",
                format!("versions/{}", self.skill["digest"].as_str().unwrap()),
            ),
            ("{digest}", sha256("PRIVATE")),
            ("{slug}", "default".into()),
            ("{rest}", "a/b".into()),
            (
                "repositories/work",
                "repositories/work?repository=acme/shop".into(),
            ),
        ]
        .iter()
        .fold(path.to_owned(), |path, (pattern, real)| {
            path.replace(pattern, real)
        });
        let fence = self.lease["fence"].as_str().unwrap();
        let request = api
            .request(method.parse().unwrap(), &path)
            .header("Fencepost-Fence", fence);
        let request = request.header("Fencepost-Session", "a key");
        request.header("content-type", "application/json").body(
            body.replace("$ATTEMPT", attempt)
                .replace("$FENCE", fence)
                .replace("$DIGEST", self.approval["digest"].as_str().unwrap()),
        )
    }

    async fn call(&self, api: &Api, route: &str, body: &str) -> Reply {
        Reply::of(self.request(api, route, body)).await
    }
}

#[tokio::test]
async fn every_route_guards_its_tenant() {
    let app = App::calling_loopback().await;
    let document = Reply::of(app.anonymous().request(Method::GET, "/openapi.json"))
        .await
        .expect(200);
    let operation = |route: &str| {
        let (method, path) = route.split_once(' ').unwrap();
        document["paths"][path][method.to_lowercase()].clone()
    };
    let documented: BTreeSet<_> = (document["paths"].as_object().unwrap().iter())
        .flat_map(|(path, methods)| {
            methods
                .as_object()
                .unwrap()
                .keys()
                .map(move |method| format!("{} {path}", method.to_uppercase()))
        })
        .collect();
    assert_eq!(
        documented,
        table()
            .iter()
            .map(|(route, ..)| route.to_string())
            .collect(),
        "the table must list every route"
    );

    let things = Things::make(&app).await;
    let stranger = app.tenant("stranger").await;
    let needed = |access: &Access| match access {
        Access::Token(scopes, _) => *scopes,
        _ => &["tasks:write"],
    };
    let mut lacking = BTreeMap::new();
    for needed in BTreeSet::from_iter(table().iter().map(|(_, access, _)| needed(access))) {
        let others: Vec<_> = TENANT_SCOPES
            .iter()
            .filter(|scope| !needed.contains(scope))
            .collect();
        lacking.insert(
            needed,
            app.mint(json!({"subject": "lacking", "scopes": others}))
                .await,
        );
    }
    let changes = async || {
        let events = app.all("/events?limit=200").await;
        events
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["outcome"] == "done")
            .cloned()
            .collect::<Vec<_>>()
    };
    let changes_before = changes().await;

    for (route, access, body) in table() {
        let lacking = &lacking[needed(&access)];
        println!("{route}");
        let anonymous = things.call(&app.anonymous(), route, body).await;
        let (scopes, expected) = match access {
            Access::Public => {
                assert!(operation(route)["security"].is_null());
                assert!(
                    !anonymous.text.contains("default") && [200, 503].contains(&anonymous.status),
                    "{}",
                    anonymous.text
                );
                continue;
            }
            Access::SignIn(status) => {
                assert!(
                    operation(route)["security"].is_null()
                        && !anonymous.expect(status).to_string().contains("PRIVATE")
                );
                continue;
            }
            Access::Callback => {
                anonymous.refused(404, "not_found", "no such callback");
                continue;
            }
            Access::Webhook => (&["tasks:write"][..], Stranger::NotFound),
            Access::Token(scopes, expected) => {
                let security = operation(route)["security"].clone();
                let declared: Vec<_> = security
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter_map(|choice| choice["bearer"][0].as_str())
                    .collect();
                assert_eq!(declared, scopes, "the document names other scopes");
                (scopes, expected)
            }
        };
        anonymous.refused(401, "unauthenticated", "Authorization");
        assert!(
            anonymous
                .header("www-authenticate")
                .unwrap()
                .starts_with("Bearer")
        );
        if let Some(scope) = scopes.first() {
            things
                .call(lacking, route, body)
                .await
                .refused(403, "insufficient_scope", scope);
            if !scopes.contains(&"operator") && *scope != "metrics:read" {
                things.call(&app.operator(), route, body).await.refused(
                    403,
                    "insufficient_scope",
                    scope,
                );
            }
        }
        check_stranger(&things, &stranger, route, body, expected).await;
    }
    assert_eq!(
        changes().await,
        changes_before,
        "something changed in the first tenant"
    );
    app.heartbeat(&things.lease).await.expect(200);
}

async fn check_stranger(
    things: &Things,
    stranger: &Api,
    route: &str,
    body: &str,
    expected: Stranger,
) {
    if route.ends_with("/events/stream") {
        let first = Stream::open(stranger, "").await.next().await.unwrap();
        return assert_eq!(
            (&first["type"], &first["subject"]),
            (&json!("tenant.created"), &json!("stranger"))
        );
    }
    let reply = things.call(stranger, route, body).await;
    // The stranger's own log tells what it asked for in vain.
    let is_log = route.ends_with("/events") || route.ends_with("/audit");
    assert!(
        !reply.text.contains("PRIVATE")
            && (is_log || !reply.text.contains(id(&things.lease["task"]))),
        "{}",
        reply.text
    );
    match expected {
        Stranger::NotFound => reply.refused(404, "not_found", "no such"),
        Stranger::ItemsNotFound => {
            assert_eq!(
                pluck(&reply.expect(200)["items"], "error/code"),
                json!(["not_found"])
            )
        }
        Stranger::NoSuchAgent => reply.refused(422, "invalid_request", "no agent `worker`"),
        Stranger::OwnTenant => assert!(reply.status < 300, "{}", reply.text),
        Stranger::Forbidden => reply.refused(403, "insufficient_scope", "needs the scope"),
    }
}
