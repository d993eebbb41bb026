use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use fencepost_domain::jose::PublicKey;
use fencepost_domain::receipt;
use fencepost_wire::{Json, Receipt, ReceiptQuery, TaskId, decode};
use serde_json::{Value, json};

use super::Group;
use crate::output::table;
use crate::remote::Remote;
use crate::{files, misuse};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print a finished task's receipt
    Get {
        id: TaskId,
        /// From 1, for a task that was retried [default: the latest]
        #[arg(long, value_name = "N")]
        revision: Option<u32>,
    },
    /// Print the server's public keys, to verify offline with
    Keys,
    /// Check a receipt's signature, and say what it attests
    Verify {
        /// A receipt, or - for standard input
        receipt: PathBuf,
        /// What `receipt keys` printed, to verify offline [default: the server's]
        #[arg(long, value_name = "FILE")]
        jwks: Option<PathBuf>,
        /// A file that must be its input, its result or one of its artifacts. Repeat it for several
        #[arg(long = "file", value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

pub async fn run(Group { action, output, remote }: Group<Action>) -> Result<()> {
    match action {
        Action::Get { id, revision } => {
            say!(
                "{}",
                Json::of(&remote.client()?.task_receipt(id, &ReceiptQuery { revision }).await?).as_str()
            )
        }
        Action::Keys => say!("{}", Json::of(&remote.perhaps_anonymous()?.jwks().await?).as_str()),
        Action::Verify { receipt, jwks, files } => {
            let (keys, shown) = (keys(jwks.as_deref(), &remote).await?, receipt.display());
            let envelope: Receipt = decode(files::read_text(&receipt)?.as_bytes()).map_err(|error| {
                anyhow!("{shown} is no receipt: {}", error.detail.replace("the body", "it"))
            })?;
            let statement = receipt::verify(&envelope, &keys).map_err(|why| anyhow!("{shown}: {why}"))?;
            let mut matches = String::new();
            for path in files {
                let subjects = receipt::subjects_of(&statement, &files::read_bytes(&path)?);
                ensure!(
                    !subjects.is_empty(),
                    "the receipt verifies, but {} is nothing that it names",
                    path.display()
                );
                matches += &format!("\n{} is its {}.", path.display(), subjects.join(", and its "));
            }
            output.one(&statement, |statement| {
                format!("The receipt verifies.\n{}{matches}", describe(&statement["predicate"]))
            });
        }
    }
    Ok(())
}

/// From a file, or else from the server.
pub async fn keys(jwks: Option<&Path>, remote: &Remote) -> Result<Vec<PublicKey>> {
    let document = match jwks {
        Some(path) => serde_json::from_str(&files::read_text(path)?).unwrap_or_default(),
        None => {
            json!(remote.perhaps_anonymous()?.jwks().await.context("cannot get the keys; give --jwks FILE")?)
        }
    };
    PublicKey::from_jwks(&document)
        .ok_or_else(|| misuse("--jwks: expected what the server has at /.well-known/jwks.json"))
}

fn describe(predicate: &Value) -> String {
    let field = |of: &Value, pointer: &str| match of.pointer(pointer) {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Null) | None => "-".into(),
        Some(other) => other.to_string(),
    };
    let mut rows = Vec::from_iter(
        [
            ("tenant", "/tenant/slug"),
            ("task", "/task/id"),
            ("state", "/task/state"),
            ("finished", "/task/finished_at"),
            ("revision", "/revision"),
            ("delivery", "/source/delivery_id"),
            ("digest", "/plan/digest"),
        ]
        .map(|(name, pointer)| [name.into(), field(predicate, pointer)]),
    );
    let each = |list: &str| predicate[list].as_array().into_iter().flatten();
    rows.extend(each("approvals").map(|one| {
        [
            "approval".into(),
            format!(
                "{}, {}, by {}",
                field(one, "/id"),
                field(one, "/state"),
                field(one, "/decided_by/subject")
            ),
        ]
    }));
    rows.extend(each("attempts").map(|one| {
        let check = one["observed"]["check_passed"]
            .as_bool()
            .map(|passed| if passed { "; the check passed" } else { "; the check failed" });
        let summary = format!(
            "{}, by {}{}",
            field(one, "/state"),
            field(one, "/worker/subject"),
            check.unwrap_or_default()
        );
        [format!("attempt {}", one["number"]), summary]
    }));
    table(rows.into_iter().filter(|[_, value]| value != "-"))
}
