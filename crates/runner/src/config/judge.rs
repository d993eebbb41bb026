//! Defines who decides whether an agent's work meets its task's goal.

use std::num::NonZeroU32;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Model;
use super::literals::{read_command, resolve_program, resolve_text};
use super::model::{check_models, own_command};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Judge {
    /// Exits with 0 if the goal is met. What it prints is its verdict.
    pub command: Vec<String>,
    /// Instead of a command. They are tried in order.
    pub models: Vec<Model>,
    pub timeout_seconds: Option<NonZeroU32>,
}

impl Judge {
    pub(super) fn check(&mut self, base: &Path) -> Result<(), String> {
        match (self.command.is_empty(), self.models.is_empty()) {
            (false, true) => read_command("command", &mut self.command)?,
            (true, false) => {
                self.command = own_command()?;
                return check_models(&mut self.models, base);
            }
            _ => return Err("command: give either it or `models`".into()),
        }
        // A relative path would otherwise name a file that the agent can write.
        resolve_program("command", &mut self.command, base)?;
        for word in self.command.iter_mut().skip(1) {
            let is_beside = base.join(&*word).is_file() && Path::new(word).is_relative();
            let is_explicit = word.starts_with("./") || word.starts_with("../");
            if is_beside && is_explicit {
                resolve_text("command", word, base)?;
            } else if is_beside {
                return Err(format!(
                    "command: `{word}` could be the file beside this one, or one in the agent's work; write `./{word}` for the first, or use [\"sh\", \"-c\", \"…\"] for the second"
                ));
            }
        }
        Ok(())
    }
}

impl super::Agent {
    /// Returns the models that judge a goal. A `model` agent without a judge has its own, in a new conversation.
    pub(crate) fn judge_models(&self) -> &[Model] {
        self.judge
            .as_ref()
            .map_or(&self.models, |judge| &judge.models)
    }
}
