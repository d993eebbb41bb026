use anyhow::Result;
use fencepost_wire::{CreateTenant, Name};

use crate::output::{Output, time};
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
    }
    Ok(())
}
