//! Records what passed through the proxy and the broker in one attempt, as part of `observed`.

use std::collections::BTreeSet;

use fencepost_wire::{Usage, limits};
use serde::{Deserialize, Serialize};

/// Keeps `observed` within its size limit, however many host names an agent makes up.
const HOST_LIST_BYTES: usize = 4_000;
const MAX_MODELS: usize = 20;
const OTHER_MODELS: &str = "others";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Traffic {
    pub hosts_reached: BTreeSet<String>,
    pub hosts_refused: BTreeSet<String>,
    /// Whether a list of hosts was full, so that some hosts are missing from it.
    pub hosts_truncated: bool,
    pub models: Vec<ModelUse>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ModelUse {
    pub name: String,
    pub calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The cost is null if the model has no price.
    pub cost_micros: Option<u64>,
}

impl Traffic {
    pub fn note_reached(&mut self, host: String) {
        self.hosts_truncated |= !add(&mut self.hosts_reached, host);
    }

    /// Records a refused host, and returns whether the host was already listed.
    pub fn note_refused(&mut self, host: String) -> bool {
        let was_listed = self.hosts_refused.contains(&host);
        self.hosts_truncated |= !add(&mut self.hosts_refused, host);
        was_listed
    }

    pub fn model(&mut self, name: &str) -> &mut ModelUse {
        let is_listed = self.models.iter().any(|model| model.name == name);
        let name = if is_listed || self.models.len() < MAX_MODELS {
            name
        } else {
            OTHER_MODELS
        };
        let place = self
            .models
            .iter()
            .position(|model| model.name == name)
            .unwrap_or_else(|| {
                self.models.push(ModelUse {
                    name: name.into(),
                    ..ModelUse::default()
                });
                self.models.len() - 1
            });
        &mut self.models[place]
    }

    /// Returns the total over all models, or `None` until the broker has counted a call.
    pub fn usage(&self) -> Option<Usage> {
        let total = |figure: fn(&ModelUse) -> Option<u64>| {
            self.models
                .iter()
                .filter_map(figure)
                .reduce(u64::saturating_add)
                .map(|total| total.min(limits::USAGE_FIGURE))
        };
        (!self.models.is_empty()).then(|| Usage {
            input_tokens: total(|model| Some(model.input_tokens)),
            output_tokens: total(|model| Some(model.output_tokens)),
            cost_micros: total(|model| model.cost_micros),
        })
    }
}

/// Adds a host if there is room, and returns whether the list now has the host.
fn add(list: &mut BTreeSet<String>, host: String) -> bool {
    if list
        .iter()
        .chain([&host])
        .map(|name| name.len() + 3)
        .sum::<usize>()
        > HOST_LIST_BYTES
    {
        return list.contains(&host);
    }
    list.insert(host);
    true
}

pub(crate) fn figures(usage: Usage) -> [Option<u64>; 3] {
    [usage.input_tokens, usage.output_tokens, usage.cost_micros]
}

pub(crate) fn from_figures([input_tokens, output_tokens, cost_micros]: [Option<u64>; 3]) -> Usage {
    Usage {
        input_tokens,
        output_tokens,
        cost_micros,
    }
}
