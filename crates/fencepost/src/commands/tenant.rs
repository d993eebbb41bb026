use anyhow::Result;
use fencepost_wire::{CreateTenant, Name, Rate, TenantLimits};

use crate::output::{Output, table, time};
use crate::remote::{Paging, Remote};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a tenant
    Create { slug: Name },
    /// List the tenants
    List(Paging),
    /// Show a tenant's limits, and change those that are given
    Limits {
        slug: Name,
        /// Such as 6000/60, or none
        #[arg(long, value_name = "REQUESTS/SECONDS", value_parser = request_rate)]
        request_rate: Option<Limit<Rate>>,
        /// A number, or none
        #[arg(long, value_name = "N", value_parser = max_queued_tasks)]
        max_queued_tasks: Option<Limit<u32>>,
    },
}

/// A limit to set, or with `None` to lift.
#[derive(Clone)]
struct Limit<T>(Option<T>);

fn limit<T>(text: &str, parsed: Option<T>, expected: &str) -> Result<Limit<T>, String> {
    if parsed.is_some() || text == "none" {
        Ok(Limit(parsed))
    } else {
        Err(format!("expected {expected}, or none"))
    }
}

fn request_rate(text: &str) -> Result<Limit<Rate>, String> {
    let rate = |(limit, seconds): (&str, &str)| {
        Some(Rate { limit: limit.parse().ok()?, per_seconds: seconds.parse().ok()? })
    };
    limit(text, text.split_once('/').and_then(rate), "requests and seconds, such as 6000/60")
}

fn max_queued_tasks(text: &str) -> Result<Limit<u32>, String> {
    limit(text, text.parse().ok(), "a whole number")
}

fn describe(limits: &TenantLimits) -> String {
    let rate = limits.request_rate.map(|rate| format!("{} per {} seconds", rate.limit, rate.per_seconds));
    let rows =
        [("request rate", rate), ("max queued tasks", limits.max_queued_tasks.map(|max| max.to_string()))];
    table(rows.map(|(name, value)| [name.into(), value.unwrap_or("none".into())]))
}

pub async fn run(Arguments { action, output, remote }: Arguments) -> Result<()> {
    let client = remote.operator()?;
    match action {
        Action::Create { slug } => output.one(&client.create_tenant(&CreateTenant { slug }).await?, |tenant| {
            let slug = &tenant.slug;
            format!("Created the tenant {slug}. Next: fencepost token create --tenant {slug} --subject NAME --scope admin")
        }),
        Action::List(paging) => output.page(&client.tenants(&paging.into()).await?, ["SLUG", "CREATED"], |tenant| {
            [tenant.slug.to_string(), time(tenant.created_at)]
        }),
        Action::Limits { slug, request_rate, max_queued_tasks } => {
            let before = client.tenant_limits(&slug).await?;
            let limits = TenantLimits {
                request_rate: request_rate.map_or(before.request_rate, |given| given.0),
                max_queued_tasks: max_queued_tasks.map_or(before.max_queued_tasks, |given| given.0),
            };
            if limits != before {
                client.put_tenant_limits(&slug, &limits).await?;
            }
            output.one(&limits, describe);
        }
    }
    Ok(())
}
