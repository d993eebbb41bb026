//! JSON into and out of templates. Arrays and objects are parsed when first looked into, and are written back
//! as the text that they came as.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use fencepost_wire::{Json, LossyText};
use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use serde_json::value::RawValue;

use super::{Output, Result};

pub fn value_of(json: &Json) -> Value {
    let text: Arc<str> = json.as_str().into();
    let all = 0..text.len();
    value_at(&text, all)
}

fn value_at(document: &Arc<str>, span: Range<usize>) -> Value {
    let text = &document[span.clone()];
    let verbatim =
        || Value::from_object(Verbatim { document: document.clone(), span, children: OnceLock::new() });
    match text.as_bytes().first() {
        Some(b'{' | b'[') => verbatim(),
        Some(b'"') => Value::from(unquote(text)),
        Some(b't') => Value::from(true),
        Some(b'f') => Value::from(false),
        Some(b'n') | None => Value::from(()),
        Some(_) => number(text).unwrap_or_else(verbatim),
    }
}

fn unquote(literal: &str) -> String {
    serde_json::from_str::<LossyText>(literal).map(|text| text.0).unwrap_or_default()
}

/// The number, unless a template's own numbers would change its value.
fn number(text: &str) -> Option<Value> {
    if !text.contains(['.', 'e', 'E']) {
        return text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<i128>().map(Value::from)).ok();
    }
    let significant = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    let float = text.parse::<f64>().ok()?;
    (significant(text) == significant(&format!("{float:e}"))).then(|| Value::from(float))
}

/// An array, an object, or a number with too many digits to compute with.
struct Verbatim {
    document: Arc<str>,
    span: Range<usize>,
    children: OnceLock<Children>,
}

enum Children {
    Object(BTreeMap<String, Value>),
    Array(Vec<Value>),
    None,
}

impl Verbatim {
    fn text(&self) -> &str {
        &self.document[self.span.clone()]
    }

    fn children(&self) -> &Children {
        let child = |raw: &RawValue| {
            let start = raw.get().as_ptr().addr() - self.document.as_ptr().addr();
            value_at(&self.document, start..start + raw.get().len())
        };
        self.children.get_or_init(|| {
            if let Ok(fields) = serde_json::from_str::<BTreeMap<LossyText, &RawValue>>(self.text()) {
                Children::Object(fields.into_iter().map(|(key, raw)| (key.0, child(raw))).collect())
            } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(self.text()) {
                Children::Array(items.into_iter().map(child).collect())
            } else {
                Children::None
            }
        })
    }
}

impl fmt::Debug for Verbatim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl Object for Verbatim {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        match self.text().as_bytes().first() {
            Some(b'{') => ObjectRepr::Map,
            Some(b'[') => ObjectRepr::Seq,
            _ => ObjectRepr::Plain,
        }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match self.children() {
            Children::Object(fields) => fields.get(key.as_str()?).cloned(),
            Children::Array(items) => items.get(key.as_usize()?).cloned(),
            Children::None => None,
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.children() {
            Children::Object(fields) => Enumerator::Values(fields.keys().map(Value::from).collect()),
            Children::Array(items) => Enumerator::Seq(items.len()),
            Children::None => Enumerator::NonEnumerable,
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

pub(super) fn write(value: &Value, output: &mut Output, depth_left: usize) -> Result<()> {
    if let Some(verbatim) = value.downcast_object_ref::<Verbatim>() {
        return output.push(verbatim.text());
    }
    let is_map = match value.kind() {
        ValueKind::Map => true,
        ValueKind::Seq | ValueKind::Iterable => false,
        ValueKind::Undefined | ValueKind::Invalid => return Err("part of the value is undefined".into()),
        _ => return output.push(&serde_json::to_string(value).map_err(|error| error.to_string())?),
    };
    let depth_left = depth_left.checked_sub(1).ok_or("the value nests too deeply")?;
    output.push(if is_map { "{" } else { "[" })?;
    for (index, mut item) in value.try_iter().map_err(super::describe)?.enumerate() {
        output.push(if index == 0 { "" } else { "," })?;
        if is_map {
            output.push_display(&format_args!("{}:", Json::of(&item.to_string()).as_str()))?;
            item = value.get_item(&item).map_err(super::describe)?;
        }
        write(&item, output, depth_left)?;
    }
    output.push(if is_map { "}" } else { "]" })
}

/// Copies JSON to `output`, and lets `replace` write in place of each string value that holds a template.
pub(super) fn map_strings(
    source: &Json,
    output: &mut Output,
    replace: &mut dyn FnMut(&str, &mut Output) -> Result<()>,
) -> Result<()> {
    let mut rest = source.as_str();
    while let Some(start) = rest.find('"') {
        output.push(&rest[..start])?;
        let mut values = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<&RawValue>();
        let literal = values.next().and_then(|value| value.ok()).ok_or("the template is not JSON")?.get();
        rest = &rest[start + literal.len()..];
        let (text, is_key) = (unquote(literal), rest.trim_start().starts_with(':'));
        if is_key || super::is_literal(&text) { output.push(literal) } else { replace(&text, output) }?;
    }
    output.push(rest)
}
