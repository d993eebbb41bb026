//! Turns a verified body into JSON.

use std::collections::BTreeMap;

use fencepost_wire::{Json, Scheme, limits};

use super::Request;

pub(super) fn decode(scheme: Scheme, request: Request<'_>) -> Result<Json, String> {
    if request.header("content-encoding").is_some_and(|encoding| !encoding.eq_ignore_ascii_case("identity")) {
        return Err("the body is compressed; send it without a Content-Encoding".into());
    }
    let text = str::from_utf8(request.body).map_err(|error| format!("the body is not UTF-8: {error}"))?;
    let content_type = request.header("content-type").unwrap_or_default().to_ascii_lowercase();
    let payload = match (parse(text), content_type.split(';').next().unwrap_or_default().trim()) {
        _ if text.trim().is_empty() => Json::null(),
        // Whatever the label says: `curl --data` calls everything a form.
        (Ok(json), _) => json,
        (Err(error), media_type) if media_type.ends_with("json") => {
            return Err(format!("the body is {error}"));
        }
        (_, "application/x-www-form-urlencoded") => form(scheme, text)?,
        _ => Json::of(text),
    };
    if payload.depth() > limits::JSON_DEPTH {
        return Err(format!("the payload nests deeper than the limit of {}", limits::JSON_DEPTH));
    }
    Ok(payload)
}

fn parse(text: &str) -> Result<Json, String> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| format!("not JSON: {error}"))
}

fn form(scheme: Scheme, text: &str) -> Result<Json, String> {
    let mut fields: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, value) in form_urlencoded::parse(text.as_bytes()) {
        fields.entry(name).or_default().push(value);
    }
    if scheme == Scheme::Github {
        let payload = fields.get("payload").and_then(|values| values.first());
        return parse(payload.ok_or("the form has no `payload` field")?)
            .map_err(|error| format!("the form's `payload` is {error}"));
    }
    let one_or_many =
        |values: &Vec<_>| if let [only] = &values[..] { Json::of(only) } else { Json::of(values) };
    Ok(Json::of(&fields.iter().map(|(name, values)| (name, one_or_many(values))).collect::<BTreeMap<_, _>>()))
}
