//! Picks a delivery's route and renders its task.

use std::collections::BTreeMap;
use std::sync::Arc;

use fencepost_wire::{
    Concurrency, Conditions, CreateTask, DeliveryId, HookSpec, Json, Name, Route, Scheme, Source, SourceKind,
    limits, parse_time,
};
use minijinja::value::{Enumerator, Object, ValueKind};
use minijinja::{Value, context};

use super::{Request, payload};
use crate::{check, task, template};

pub(super) const VARIABLES: [&str; 6] = ["body", "headers", "path", "query", "event", "source"];

/// Text that is not JSON grows when it is quoted, and the payload must still fit.
const MAX_INPUT_BYTES: usize = 6 * limits::WEBHOOK_BODY_BYTES + 2;

pub struct Routed {
    pub event: Option<String>,
    /// The position of the route that matched.
    pub route: Option<u32>,
    pub decision: Decision,
}

pub enum Decision {
    Task(Box<(CreateTask, Source)>),
    Ignored,
    Unmatched,
    /// The delivery is kept with this, since the fault is the hook's or the payload's and a retry cannot help.
    Error(String),
}

pub fn route(hook: &Name, spec: &HookSpec, delivery: DeliveryId, request: Request<'_>) -> Routed {
    let from_github = spec.scheme == Scheme::Github;
    let event = request
        .header("x-github-event")
        .filter(|_| from_github)
        .map(|event| check::tame(event, limits::KEY_CHARS));
    if event.as_deref() == Some("ping") {
        return Routed { event, route: None, decision: Decision::Ignored };
    }
    let payload = match payload::decode(spec.scheme, request) {
        Ok(payload) => payload,
        Err(why) => return Routed { event, route: None, decision: Decision::Error(why) },
    };
    let body = template::value_of(&payload);
    let event = event.or_else(|| first_text(&body, &["type"]).filter(|_| spec.scheme == Scheme::Standard));

    let matched = (0..).zip(&spec.routes).find(|(_, route)| holds(&route.conditions, request, &body));
    let position = matched.map(|(position, _)| position);
    let fallback = Route::default();
    let decision = match matched.map(|(_, route)| route).or(spec.default_agent.as_ref().map(|_| &fallback)) {
        None => Decision::Unmatched,
        Some(route) if route.ignore => Decision::Ignored,
        Some(route) => {
            let source = source(hook, delivery, if from_github { &body } else { &Value::UNDEFINED });
            let context = context! {
                body,
                headers => Value::from_object(Headers(
                    request.public_headers(spec.header.as_deref()).map(|(k, v)| (k.to_owned(), v)).collect(),
                )),
                path => request.path,
                query => Value::from_pairs(form_urlencoded::parse(request.query.as_bytes()).into_owned()),
                event => event.clone(),
                source => template::value_of(&Json::of(&source)),
            };
            let mut task = CreateTask {
                title: default_title(hook, event.as_deref(), &source),
                agent: spec.default_agent.clone(),
                input: Some(payload),
                ..CreateTask::default()
            };
            match (render(route, &context, &mut task), position) {
                (Ok(()), _) => Decision::Task(Box::new((task, source))),
                (Err(why), Some(position)) => Decision::Error(format!("routes[{position}].{why}")),
                (Err(why), None) => Decision::Error(why),
            }
        }
    };
    Routed { event, route: position, decision }
}

fn holds(conditions: &Conditions, request: Request<'_>, body: &Value) -> bool {
    conditions.path_prefix.as_ref().is_none_or(|prefix| has_prefix(request.path, prefix))
        && conditions.headers.iter().all(|(name, expected)| {
            request.headers.get_all(name.as_str()).iter().any(|value| value.as_bytes() == expected.as_bytes())
        })
        && conditions.fields.iter().all(|(path, expected)| {
            lookup(body, path)
                .is_some_and(|found| alternatives(expected).iter().any(|value| same(value, &found)))
        })
}

fn has_prefix(path: &str, prefix: &str) -> bool {
    let mut segments = path.split('/').filter(|segment| !segment.is_empty());
    prefix.split('/').filter(|segment| !segment.is_empty()).all(|wanted| segments.next() == Some(wanted))
}

pub(super) fn alternatives(expected: &Json) -> Vec<Value> {
    let value = template::value_of(expected);
    if value.kind() == ValueKind::Seq {
        value.try_iter().into_iter().flatten().collect()
    } else {
        vec![value]
    }
}

/// Equality as JSON has it: `1` is neither `true` nor `"1"`.
fn same(a: &Value, b: &Value) -> bool {
    a.kind() == b.kind() && if a.kind() == ValueKind::Plain { a.to_string() == b.to_string() } else { a == b }
}

fn lookup(body: &Value, dotted_path: &str) -> Option<Value> {
    dotted_path.split('.').try_fold(body.clone(), |value, key| {
        let child = match value.kind() {
            ValueKind::Map => value.get_attr(key),
            ValueKind::Seq => value.get_item_by_index(key.parse().ok()?),
            _ => return None,
        };
        child.ok().filter(|child| !child.is_undefined())
    })
}

fn first_text(body: &Value, paths: &[&str]) -> Option<String> {
    paths.iter().find_map(|path| Some(check::tame(lookup(body, path)?.as_str()?, limits::KEY_CHARS)))
}

fn source(hook: &Name, delivery: DeliveryId, github_body: &Value) -> Source {
    const COMMIT: [&str; 7] = [
        "pull_request.head.sha",
        "workflow_run.head_sha",
        "workflow_job.head_sha",
        "check_run.head_sha",
        "check_suite.head_sha",
        "after",
        "sha",
    ];
    const PULL_REQUEST: [&str; 4] = [
        "pull_request.number",
        "workflow_run.pull_requests.0.number",
        "check_run.pull_requests.0.number",
        "check_suite.pull_requests.0.number",
    ];
    Source {
        kind: SourceKind::Hook,
        hook: Some(hook.clone()),
        delivery_id: Some(delivery),
        repository: first_text(github_body, &["repository.full_name"]),
        // A push that deletes a branch ends at the all-zero commit.
        commit: first_text(github_body, &COMMIT).filter(|commit| commit.bytes().any(|digit| digit != b'0')),
        pull_request: PULL_REQUEST.iter().find_map(|path| lookup(github_body, path)?.try_into().ok()),
    }
}

fn default_title(hook: &Name, event: Option<&str>, source: &Source) -> String {
    match (event, &source.repository) {
        (Some(event), Some(repository)) => format!("{event} in {repository}"),
        (Some(event), None) => format!("{event} from {hook}"),
        (None, _) => format!("Delivery to {hook}"),
    }
}

/// Overwrites the fields that the route sets. An error starts with the field's name.
fn render(route: &Route, context: &Value, task: &mut CreateTask) -> Result<(), String> {
    let text = |field: &str, source: Option<&String>| match source {
        Some(source) => {
            template::text(source, context, limits::PAYLOAD_BYTES).map_err(|why| format!("{field}: {why}"))
        }
        None => Ok(None),
    };
    if let Some(agent) = text("agent", route.agent.as_ref())? {
        task.agent = Some(agent.trim().parse().map_err(|why| format!("agent: {why}"))?);
    }
    if task.agent.is_none() {
        return Err("agent: the template gave no agent, and the hook has no default_agent".into());
    }
    let title = text("title", route.title.as_ref())?.filter(|title| !title.trim().is_empty());
    task.title = check::tame(title.as_deref().unwrap_or(&task.title).trim(), limits::TITLE_CHARS);
    task.instruction =
        text("instruction", route.instruction.as_ref())?.map(|text| check::tame(&text, usize::MAX));
    task.reference = text("reference", route.reference.as_ref())?.filter(|text| !text.is_empty());
    task.fairness_key = text("fairness_key", route.fairness_key.as_ref())?.filter(|key| !key.is_empty());
    if let Some(concurrency) = &route.concurrency {
        let key = template::key(&concurrency.key, context, limits::PAYLOAD_BYTES)
            .map_err(|why| format!("concurrency.key: {why}"))?
            .filter(|key| !key.is_empty());
        task.concurrency = key.map(|key| Concurrency { key, ..*concurrency });
    }
    task.budgets.clone_from(&route.budgets);
    if let Some(time) = text("run_at", route.run_at.as_ref())? {
        task.run_at = Some(parse_time(&time).map_err(|why| format!("run_at: {why}"))?);
    }
    for (name, source) in route.labels.iter().flatten() {
        if let Some(value) = text(&format!("labels.{name}"), Some(source))? {
            task.labels.get_or_insert_default().insert(name.clone(), value);
        }
    }
    if let Some(source) = &route.priority {
        let value =
            template::json(source, context, limits::KEY_CHARS).map_err(|why| format!("priority: {why}"))?;
        task.priority = priority(&value)?;
    }
    if let Some(source) = &route.input {
        let limit = limits::WEBHOOK_BODY_BYTES + limits::PAYLOAD_BYTES;
        task.input = Some(template::json(source, context, limit).map_err(|why| format!("input: {why}"))?);
    }
    task::check_new(task, MAX_INPUT_BYTES).map_err(|error| error.detail)
}

/// Digits in a string count, since `{% if %}` and headers can give nothing else.
pub(super) fn priority(value: &Json) -> Result<Option<i32>, String> {
    let text = serde_json::from_str::<String>(value.as_str());
    serde_json::from_str(text.as_deref().unwrap_or(value.as_str()))
        .map_err(|_| "priority: expected a whole number that fits 32 bits".into())
}

/// Header names are looked up in any case.
#[derive(Debug)]
struct Headers(BTreeMap<String, String>);

impl Object for Headers {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get(&key.as_str()?.to_ascii_lowercase()).map(Value::from)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.keys().map(Value::from).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_takes_whole_segments() {
        for (path, prefix, expected) in [
            ("/backend", "/backend", true),
            ("/backend/api", "/backend/", true),
            ("/backend-v2", "/backend", false),
            ("/", "/backend", false),
            ("/web/backend", "/backend", false),
            ("/anything", "/", true),
        ] {
            assert_eq!(has_prefix(path, prefix), expected, "{path} {prefix}");
        }
    }

    #[test]
    fn fields_compare_as_json_values() {
        let json = |text: &str| Json::parse(text.into()).unwrap();
        let body = template::value_of(&json(
            r#"{"n": 1, "id": 9007199254740993, "z": null, "a": [{"b": "x"}], "s": "xy"}"#,
        ));
        let request = Request { path: "/", query: "", headers: &http::HeaderMap::new(), body: b"" };
        for (path, expected, matches) in [
            ("n", "1.0", true),
            ("n", "true", false),
            ("n", r#""1""#, false),
            ("id", "9007199254740992", false),
            ("z", "null", true),
            ("absent", "null", false),
            ("a.0.b", r#"["w", "x"]"#, true),
            ("s.0", r#""x""#, false),
        ] {
            let conditions =
                Conditions { fields: [(path.into(), json(expected))].into(), ..Conditions::default() };
            assert_eq!(holds(&conditions, request, &body), matches, "{path} = {expected}");
        }
    }
}
