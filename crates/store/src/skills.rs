//! Skills' versions.

use chrono::{DateTime, Utc};
use fencepost_wire::{Digest, Json, Name, SkillBundle, SkillContent, SkillOutline, SkillVersion};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::query;

use crate::rows::Parsed;
use crate::{Result, Spec, Tx};

/// The version that a name stands for.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct SkillHead {
    pub digest: Digest,
    pub description: String,
}

impl Spec for SkillHead {
    const KIND: &str = "skill";

    fn gist(&self) -> Value {
        json!({"digest": self.digest})
    }
}

impl Tx {
    pub async fn skill_outline(&mut self, name: &Name, digest: Digest) -> Result<Option<SkillOutline>> {
        let select = query(
            "select outline from fencepost.skill_versions where tenant_id = $1 and name = $2 and digest = $3",
        );
        let select = select.bind(self.tenant.0).bind(name.as_str()).bind(digest.0);
        self.calls.optional(select, |row| Ok(row.next::<Parsed<_>>()?.0)).await
    }

    pub async fn skill_content(&mut self, name: &Name, digest: Digest) -> Result<Option<SkillContent>> {
        let select = query(
            "select outline, bundle from fencepost.skill_versions where tenant_id = $1 and name = $2 and digest = $3",
        );
        (self.calls.optional(select.bind(self.tenant.0).bind(name.as_str()).bind(digest.0), |row| {
            Ok(SkillContent { outline: row.next::<Parsed<_>>()?.0, bundle: row.next::<Parsed<_>>()?.0 })
        }))
        .await
    }

    /// Newest first.
    pub async fn skill_versions(
        &mut self,
        name: &Name,
        before: Option<DateTime<Utc>>,
    ) -> Result<Vec<SkillVersion>> {
        let select = query(
            "select digest, created_at from fencepost.skill_versions
             where tenant_id = $1 and name = $2 and ($3::timestamptz is null or created_at < $3) order by created_at desc",
        );
        let select = select.bind(self.tenant.0).bind(name.as_str()).bind(before);
        self.calls.all(select, |row| Ok(SkillVersion { digest: row.next()?, created_at: row.next()? })).await
    }

    pub async fn add_skill_version(&mut self, outline: &SkillOutline, bundle: &SkillBundle) -> Result<()> {
        let (texts, insert) = (
            [Json::of(outline), Json::of(bundle)],
            query(
                "insert into fencepost.skill_versions (tenant_id, name, digest, outline, bundle) values ($1, $2, $3, $4, $5)",
            ),
        );
        let insert = insert.bind(self.tenant.0).bind(outline.name.as_str()).bind(outline.digest.0);
        self.calls.execute(insert.bind(texts[0].as_str()).bind(texts[1].as_str())).await.map(drop)
    }

    pub async fn delete_skill_versions(&mut self, name: &Name) -> Result<()> {
        let delete = query("delete from fencepost.skill_versions where tenant_id = $1 and name = $2");
        self.calls.execute(delete.bind(self.tenant.0).bind(name.as_str())).await.map(drop)
    }
}
