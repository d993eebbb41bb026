//! Creates the tenants, agents and tokens that a benchmark uses.

use anyhow::{Context, Result, ensure};
use fencepost_client::Client;
use fencepost_wire::{
    AgentSpec, BulkCancel, BulkFilter, Counts, CreateTenant, CreateToken, Name, Scope, StatsQuery,
};

use crate::connection::Connection;
use crate::payload::random_text;

// These names must not clash with real agents, since every task for these agents gets completed.
pub const AGENT: &str = "fencepost-bench";
pub const IDLE_AGENT: &str = "fencepost-bench-idle";

pub fn name(text: &str) -> Result<Name> {
    text.parse().map_err(anyhow::Error::msg)
}

pub struct Tenant {
    pub slug: Name,
    pub admin: Client,
    /// The load uses this token, which can create tasks and work on them.
    token: String,
}

impl Tenant {
    pub async fn prepare(client: &Client, count: usize) -> Result<Vec<Self>> {
        let me = client.me().await?;
        if let Some(slug) = me.tenant {
            ensure!(
                count == 1,
                "this needs several tenants, and so an operator's token"
            );
            return Ok(vec![Self::furnish(slug, client.clone()).await?]);
        }
        let run = random_text(8);
        let mut tenants = Vec::new();
        for number in 0..count {
            let slug = name(&format!("bench-{run}-{number}"))?;
            client
                .create_tenant(&CreateTenant { slug: slug.clone() })
                .await?;
            let admin = client
                .create_token(Some(&slug), &grant(vec![Scope::Admin]))
                .await?;
            tenants.push(
                Self::furnish(slug, Client::new(client.base_url(), Some(&admin.token))?).await?,
            );
        }
        Ok(tenants)
    }

    pub async fn prepare_one(client: &Client) -> Result<Self> {
        let tenant = Self::prepare(client, 1)
            .await?
            .pop()
            .context("no tenant was made")?;
        tenant.cancel_leftovers().await?;
        Ok(tenant)
    }

    async fn furnish(slug: Name, admin: Client) -> Result<Self> {
        let token = admin
            .create_token(None, &grant(vec![Scope::TasksWrite, Scope::TasksWork]))
            .await?
            .token;
        for agent in [AGENT, IDLE_AGENT] {
            admin
                .put_agent(&name(agent)?, &AgentSpec::default())
                .await?;
        }
        Ok(Self { slug, admin, token })
    }

    /// Cancels an earlier benchmark's tasks, which would be completed and counted as this one's.
    pub async fn cancel_leftovers(&self) -> Result<()> {
        let filter = BulkFilter {
            agent: Some(name(AGENT)?),
            ..BulkFilter::default()
        };
        let leftovers = BulkCancel {
            filter,
            reason: None,
            cursor: None,
            dry_run: false,
        };
        while !self
            .admin
            .cancel_tasks(&leftovers)
            .await?
            .task_ids
            .is_empty()
        {}
        Ok(())
    }

    pub async fn connect(&self) -> Result<Connection> {
        Connection::open(self.admin.base_url(), &self.token).await
    }
}

fn grant(scopes: Vec<Scope>) -> CreateToken {
    CreateToken {
        subject: "bench".into(),
        scopes,
        agent: None,
        ttl_seconds: Some(2 * 86_400),
    }
}

/// Returns how many of [`AGENT`]'s tasks were created and how many succeeded, by the server's
/// count.
pub async fn stored(tenants: &[Tenant]) -> Result<(u64, u64)> {
    let query = StatsQuery {
        period_seconds: Some(366 * 86_400),
        agent: Some(name(AGENT)?),
    };
    let mut sums = (0, 0);
    for tenant in tenants {
        let Counts {
            created, succeeded, ..
        } = tenant.admin.stats(&query).await?.counts;
        sums = (sums.0 + created, sums.1 + succeeded);
    }
    Ok(sums)
}
