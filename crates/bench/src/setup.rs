//! The tenants, agents and tokens that a run uses.

use anyhow::{Context, Result, ensure};
use fencepost_client::Client;
use fencepost_wire::{
    AgentSpec, BulkCancel, BulkFilter, Counts, CreateTenant, CreateToken, Name, Scope, StatsQuery,
};

use crate::connection::Connection;
use crate::payload::random_text;

// Names that nobody's real work has, since whatever these agents are given gets completed.
pub const AGENT: &str = "fencepost-bench";
pub const IDLE_AGENT: &str = "fencepost-bench-idle";

pub fn name(text: &str) -> Result<Name> {
    text.parse().map_err(anyhow::Error::msg)
}

pub struct Tenant {
    pub slug: Name,
    pub admin: Client,
    /// For the load. It can make and work tasks.
    token: String,
}

impl Tenant {
    pub async fn prepare(client: &Client, count: usize) -> Result<Vec<Self>> {
        let me = client.me().await?;
        if let Some(slug) = me.tenant {
            ensure!(count == 1, "this needs several tenants, and so an operator's token");
            return Ok(vec![Self::furnish(slug, client.clone()).await?]);
        }
        let (run, mut tenants) = (random_text(8), Vec::new());
        for number in 0..count {
            let slug = name(&format!("bench-{run}-{number}"))?;
            client.create_tenant(&CreateTenant { slug: slug.clone() }).await?;
            let admin = client.create_token(Some(&slug), &grant(vec![Scope::Admin])).await?;
            tenants.push(Self::furnish(slug, Client::new(client.base_url(), Some(&admin.token))?).await?);
        }
        Ok(tenants)
    }

    pub async fn prepare_one(client: &Client) -> Result<Self> {
        Self::prepare(client, 1).await?.pop().context("no tenant was made")
    }

    async fn furnish(slug: Name, admin: Client) -> Result<Self> {
        let token = admin.create_token(None, &grant(vec![Scope::TasksWrite, Scope::TasksWork])).await?.token;
        for agent in [AGENT, IDLE_AGENT] {
            admin.put_agent(&name(agent)?, &AgentSpec::default()).await?;
        }
        // What an earlier run left would be worked, and counted, in place of this run's tasks.
        let filter = BulkFilter { agent: Some(name(AGENT)?), state: None, labels: Default::default() };
        let leftovers = BulkCancel { filter, reason: None, cursor: None };
        while !admin.cancel_tasks(&leftovers).await?.task_ids.is_empty() {}
        Ok(Self { slug, admin, token })
    }

    pub async fn connect(&self) -> Result<Connection> {
        Connection::open(self.admin.base_url(), &self.token).await
    }
}

fn grant(scopes: Vec<Scope>) -> CreateToken {
    CreateToken { subject: "bench".into(), scopes, agent: None, ttl_seconds: Some(2 * 86_400) }
}

/// How many of [`AGENT`]'s tasks the database says were ever made, and succeeded.
pub async fn stored(tenants: &[Tenant]) -> Result<(u64, u64)> {
    let (query, mut sums) =
        (StatsQuery { period_seconds: Some(366 * 86_400), agent: Some(name(AGENT)?) }, (0, 0));
    for tenant in tenants {
        let Counts { created, succeeded, .. } = tenant.admin.stats(&query).await?.counts;
        sums = (sums.0 + created, sums.1 + succeeded);
    }
    Ok(sums)
}
