//! Skills' versions.

use chrono::{DateTime, Utc};
use fencepost_wire::{Digest, Json, Name, SkillBundle, SkillContent, SkillOutline, SkillVersion};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::FromRow;

use super::definitions::Spec;
use crate::infra::rows::Parsed;
use crate::infra::statement::query;
use crate::{Result, Tx};

/// The version that a name stands for.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct SkillHead {
    pub digest: Digest,
    pub description: String,
}

impl Spec for SkillHead {
    const KIND: &str = "skill";

    fn audit_summary(&self) -> Value {
        json!({"digest": self.digest})
    }
}

#[derive(FromRow)]
struct ContentRow {
    outline: Parsed<SkillOutline>,
    bundle: Parsed<SkillBundle>,
}

#[derive(FromRow)]
struct VersionRow {
    digest: Digest,
    created_at: DateTime<Utc>,
}

impl From<VersionRow> for SkillVersion {
    fn from(row: VersionRow) -> Self {
        Self {
            digest: row.digest,
            created_at: row.created_at,
        }
    }
}

pub async fn skill_outline(
    tx: &mut Tx,
    name: &Name,
    digest: Digest,
) -> Result<Option<SkillOutline>> {
    let select = query(sql!(
        "select outline from fencepost.skill_versions where tenant_id = $1 and name = $2 and digest = $3"
    ))
    .bind(tx.tenant().0)
    .bind(name.as_str())
    .bind(digest.0);
    tx.optional_record(select).await
}

pub async fn skill_content(
    tx: &mut Tx,
    name: &Name,
    digest: Digest,
) -> Result<Option<SkillContent>> {
    let select = query(sql!(
        "select outline, bundle from fencepost.skill_versions where tenant_id = $1 and name = $2 and digest = $3"
    )).bind(tx.tenant().0).bind(name.as_str()).bind(digest.0);
    let row = tx.optional::<ContentRow>(select).await?;
    Ok(row.map(|row| SkillContent {
        outline: row.outline.0,
        bundle: row.bundle.0,
    }))
}

/// Lists a skill's versions, newest first.
pub async fn skill_versions(
    tx: &mut Tx,
    name: &Name,
    before: Option<DateTime<Utc>>,
) -> Result<Vec<SkillVersion>> {
    let select = query(
        sql!("select digest, created_at from fencepost.skill_versions
         where tenant_id = $1 and name = $2 and ($3::timestamptz is null or created_at < $3) order by created_at desc"),
    ).bind(tx.tenant().0).bind(name.as_str()).bind(before);
    tx.all_as::<VersionRow, _>(select).await
}

pub async fn add_skill_version(
    tx: &mut Tx,
    outline: &SkillOutline,
    bundle: &SkillBundle,
) -> Result<()> {
    let texts = [Json::of(outline), Json::of(bundle)];
    let insert = query(sql!(
        "insert into fencepost.skill_versions (tenant_id, name, digest, outline, bundle) values ($1, $2, $3, $4, $5)"
    ));
    let insert = insert
        .bind(tx.tenant().0)
        .bind(outline.name.as_str())
        .bind(outline.digest.0);
    tx.execute(insert.bind(texts[0].as_str()).bind(texts[1].as_str()))
        .await
}

pub async fn delete_skill_versions(tx: &mut Tx, name: &Name) -> Result<()> {
    let delete = query(sql!(
        "delete from fencepost.skill_versions where tenant_id = $1 and name = $2"
    ))
    .bind(tx.tenant().0)
    .bind(name.as_str());
    tx.execute(delete).await
}
