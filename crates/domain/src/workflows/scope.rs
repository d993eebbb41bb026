//! The variables that a step's templates see, and the rendering of one field with them.

use std::collections::BTreeMap;

use fencepost_wire::{Json, Run, limits};
use minijinja::{Value, context};
use serde::de::DeserializeOwned;

use super::action::decode;
use super::fields;
use super::graph::{Graph, Node};
use super::progress::StepProgress;
use crate::infra::{check, template};

/// What templates see of a step.
pub struct StepView<'a> {
    pub progress: &'a StepProgress,
    pub output: Value,
    pub url: Option<String>,
}

/// The variables of a step's templates.
#[derive(Clone)]
pub struct Scope(pub(super) Value);

impl Scope {
    /// Builds the variables. `previous` holds what [`StepProgress::record`] returned for each step's
    /// last round.
    pub fn new(
        run: &Run,
        input: Value,
        steps: BTreeMap<&str, StepView<'_>>,
        previous: &[(String, Json)],
    ) -> Self {
        let text = |value: Option<String>| value.map_or(Value::from(()), Value::from);
        let steps = steps.into_iter().map(|(id, StepView { progress, output, url })| {
            let task_id = text(progress.task_id.map(|id| id.to_string()));
            let run_id = text(progress.run_id.map(|id| id.to_string()));
            (id, context! { state => progress.state.as_str(), reason => text(progress.reason.clone()), url => text(url), output, task_id, run_id })
        });
        let previous = (!previous.is_empty()).then(|| {
            Value::from_pairs(
                previous
                    .iter()
                    .map(|(id, last)| (id.as_str(), template::value_of(last))),
            )
        });
        Self(context! {
            input,
            steps => Value::from_pairs(steps),
            previous,
            source => template::value_of(&Json::of(&run.source.clone().unwrap_or_default())),
            run => context! { id => run.id.to_string(), workflow => run.workflow.as_str(), title => run.title.as_str() },
        })
    }

    pub fn for_item(&self, effect_key: &str, index: u32, item: Option<&Json>) -> Self {
        Self(context! { effect_key, index, item => item.map(template::value_of), ..self.0.clone() })
    }

    pub fn holds(&self, field: &str, condition: &str) -> Result<bool, String> {
        template::holds(condition, &self.0).map_err(|why| format!("{field}: {why}"))
    }

    pub fn output(&self, graph: &Graph) -> Result<Json, String> {
        self.json("output", &graph.output(), limits::FOR_EACH_BYTES)
    }

    /// Renders the step's `for_each` list, or returns `None` if the step has no `for_each`.
    pub fn items(&self, node: &Node) -> Result<Option<Vec<Json>>, String> {
        let Some(source) = fields::for_each(&node.step) else {
            return Ok(None);
        };
        let list = self.json("for_each", &source, limits::FOR_EACH_BYTES)?;
        let items: Vec<Json> =
            serde_json::from_str(list.as_str()).map_err(|_| "for_each: expected a list")?;
        check::count("for_each", items.len(), limits::FOR_EACH_ITEMS)
            .map_err(|error| error.detail)?;
        Ok(Some(items))
    }

    fn json(&self, field: &str, source: &Json, max_bytes: usize) -> Result<Json, String> {
        let value =
            template::json(source, &self.0, max_bytes).map_err(|why| format!("{field}: {why}"))?;
        check::json(field, Some(&value), max_bytes).map_err(|error| error.detail)?;
        Ok(value)
    }

    pub(super) fn optional(
        &self,
        field: &str,
        source: &Option<Json>,
    ) -> Result<Option<Json>, String> {
        source
            .as_ref()
            .map(|source| self.json(field, source, limits::PAYLOAD_BYTES))
            .transpose()
    }

    /// Renders and decodes a field. Returns `None` if the field is absent or renders to null.
    pub(super) fn typed<T: DeserializeOwned>(
        &self,
        field: &str,
        source: &Option<Json>,
    ) -> Result<Option<T>, String> {
        let value = self.optional(field, source)?.unwrap_or_else(Json::null);
        decode(value.as_str()).map_err(|why| format!("{field}: {why}"))
    }

    pub(super) fn text(
        &self,
        field: &str,
        source: Option<&String>,
    ) -> Result<Option<String>, String> {
        let text = source
            .map(|source| template::text(source, &self.0, limits::PAYLOAD_BYTES))
            .transpose();
        Ok(text.map_err(|why| format!("{field}: {why}"))?.flatten())
    }

    pub(super) fn parsed<T: std::str::FromStr<Err = &'static str>>(
        &self,
        field: &str,
        source: Option<&String>,
    ) -> Result<Option<T>, String> {
        let text = source.map(|_| self.text(field, source)).transpose()?;
        text.map(|text| {
            text.unwrap_or_default()
                .trim()
                .parse()
                .map_err(|why| format!("{field}: {why}"))
        })
        .transpose()
    }
}

impl StepProgress {
    /// Returns what the next round's templates see of this round.
    pub fn record(&self, output: Option<&Json>) -> Json {
        let fields = [
            ("state", Json::of(&self.state)),
            ("output", Json::of(&output)),
            ("reason", Json::of(&self.reason)),
            ("task_id", Json::of(&self.task_id)),
            ("run_id", Json::of(&self.run_id)),
        ];
        Json::of(&BTreeMap::from(fields))
    }
}
