//! The digest of all that the file says about one agent, by which a receipt names the rules that it ran under.

use std::collections::BTreeMap;

use fencepost_domain::canonical;
use fencepost_wire::{Digest, Name};
use serde_json::json;

use super::Config;

impl Config {
    /// It covers the names of secrets, and none of their values.
    pub fn policy_digest(&self, agent: &Name) -> Option<Digest> {
        let agent = self.agents.get(agent)?;
        let repositories: BTreeMap<_, _> =
            agent.repositories.iter().map(|name| (name, self.repositories.get(name))).collect();
        // A path that is not Unicode has no form in JSON, and then the policy has no digest.
        let parts = serde_json::to_value((agent, repositories, &self.hide)).ok()?;
        let own = json!({"sandbox": self.sandbox, "carry_on": self.carry_on, "prices": self.prices});
        Some(canonical::digest(&[own, parts]))
    }
}
