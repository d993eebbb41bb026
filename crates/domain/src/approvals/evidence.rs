//! Finds the runners' results that an approval quotes, and tells whether a worker recorded them.

use fencepost_wire::Json;
use serde_json::Value;

const MAX_QUOTES: usize = 100;

/// An object in the content that has `reported` and `observed`.
pub struct Quote {
    pub path: Vec<String>,
    observed: Value,
}

impl Quote {
    /// Returns whether an attempt's `observed` says the same. An attempt has no room for a long list
    /// of files, which the diff's digest then stands for.
    pub fn is_recorded_as(&self, recorded: &Value) -> bool {
        const FILES: &str = "/diff/files";
        if recorded.pointer(FILES) != Some(&Value::Null) {
            return *recorded == self.observed;
        }
        if recorded.pointer("/diff/digest") != self.observed.pointer("/diff/digest") {
            return false;
        }
        let mut shortened = self.observed.clone();
        if let Some(files) = shortened.pointer_mut(FILES) {
            *files = Value::Null;
        }
        *recorded == shortened
    }
}

pub fn quotes(content: &Json) -> Vec<Quote> {
    let mut found = Vec::new();
    if let Ok(content) = serde_json::from_str(content.as_str()) {
        collect(content, &mut Vec::new(), &mut found);
    }
    found
}

fn collect(mut value: Value, path: &mut Vec<String>, found: &mut Vec<Quote>) {
    if found.len() == MAX_QUOTES {
        return;
    }
    if value.get("reported").is_some()
        && let Some(observed) = value.get_mut("observed")
    {
        return found.push(Quote {
            path: path.clone(),
            observed: observed.take(),
        });
    }
    let members = match value {
        Value::Object(members) => Vec::from_iter(members),
        Value::Array(items) => (0..)
            .map(|index: u32| index.to_string())
            .zip(items)
            .collect(),
        _ => return,
    };
    for (key, member) in members {
        path.push(key);
        collect(member, path, found);
        path.pop();
    }
}
