use std::path::PathBuf;

use anyhow::{Result, bail};
use chrono::Utc;
use fencepost_client::Client;
use fencepost_domain::hook::signature::Format;
use fencepost_domain::hook::{Request, id_header};
use fencepost_wire::{Accepted, DeliveryOutcome, Name, Scheme, Secret, SignatureEncoding};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use uuid::Uuid;

use crate::output::{Output, or_dash, time};
use crate::remote::{Paging, Remote};
use crate::{files, misuse};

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
    /// Sign a file as the hook's sender would, and post it
    Send {
        hook: Name,
        /// The payload, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        envelope: Box<Envelope>,
    },
    /// List the hooks
    List(Paging),
    /// List a hook's deliveries, newest first
    Deliveries {
        hook: Name,
        #[command(flatten)]
        paging: Paging,
    },
}

#[derive(Default, clap::Args)]
pub struct Envelope {
    /// One of the hook's secrets
    #[arg(long, env = "FENCEPOST_HOOK_SECRET", hide_env_values = true)]
    pub secret: Option<String>,
    /// For `github`: the event, such as workflow_run
    #[arg(long)]
    pub event: Option<String>,
    /// Send the file as the `payload` field of a form, as GitHub can
    #[arg(long)]
    pub form: bool,
    /// What follows the hook's name in the URL, such as /backend
    #[arg(long)]
    pub path: Option<String>,
    /// The sender's id for the delivery [default: a new one]
    #[arg(long)]
    pub id: Option<String>,
    /// A further header
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// With --scheme, this sends without a token [default: the token's]
    #[arg(long)]
    pub tenant: Option<Name>,
    /// [default: read from the hook, which needs config:read]
    #[arg(long)]
    pub scheme: Option<Scheme>,
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let Some((name, value)) = text.split_once(':') else { bail!("expected NAME: VALUE") };
    Ok((name.trim().parse()?, value.trim().parse()?))
}

pub async fn run(Arguments { action, output, remote }: Arguments) -> Result<()> {
    match action {
        Action::Send { hook, file, envelope } => {
            let client = if envelope.tenant.is_some() && envelope.scheme.is_some() {
                remote.perhaps_anonymous()
            } else {
                remote.client()
            };
            let accepted = send(&client?, &hook, files::read_bytes(&file)?, *envelope).await?;
            output.one(&accepted, |accepted| {
                let made = match (accepted.task_id, accepted.outcome) {
                    (Some(task), _) => format!(", task {task}"),
                    (None, DeliveryOutcome::Duplicate) => {
                        ", which made no task; to try again, change the body or --path".into()
                    }
                    (None, _) => String::new(),
                };
                format!("{}: delivery {}{made}", accepted.outcome, accepted.delivery_id)
            });
            if let Some(detail) = accepted.detail {
                bail!("{detail}");
            }
        }
        Action::List(paging) => output.page(
            &remote.client()?.hooks(&paging.into()).await?,
            ["NAME", "SCHEME", "ROUTES", "URL"],
            |hook| {
                [
                    hook.name.to_string(),
                    hook.scheme.to_string(),
                    hook.routes.len().to_string(),
                    hook.url.clone(),
                ]
            },
        ),
        Action::Deliveries { hook, paging } => {
            let deliveries = remote.client()?.deliveries(&hook, &paging.into()).await?;
            output.page(&deliveries, ["ID", "RECEIVED", "EVENT", "OUTCOME", "TASK OR ERROR"], |delivery| {
                let made = or_dash(delivery.task_id.map(|task| task.to_string()).or(delivery.detail.clone()));
                [
                    delivery.id.to_string(),
                    time(delivery.received_at),
                    or_dash(delivery.event.as_ref()),
                    delivery.outcome.to_string(),
                    made,
                ]
            });
        }
    }
    Ok(())
}

pub async fn send(client: &Client, name: &Name, payload: Vec<u8>, envelope: Envelope) -> Result<Accepted> {
    let tenant = match envelope.tenant.clone() {
        Some(tenant) => tenant,
        None => client
            .me()
            .await?
            .tenant
            .ok_or_else(|| misuse("an operator's token has no tenant; give --tenant and --scheme"))?,
    };
    let (scheme, header, prefix, encoding): (_, _, _, Option<SignatureEncoding>) = match envelope.scheme {
        Some(scheme) => (scheme, None, None, None),
        None => client.hook(name).await.map(|hook| (hook.scheme, hook.header, hook.prefix, hook.encoding))?,
    };
    let (content_type, body) = match envelope.form {
        true => (
            "application/x-www-form-urlencoded",
            ["payload="]
                .into_iter()
                .chain(form_urlencoded::byte_serialize(&payload))
                .collect::<String>()
                .into(),
        ),
        false => ("application/json", payload),
    };
    let mut headers = headers(scheme, content_type, &envelope)?;
    let format = Format::new(scheme, header.as_deref(), prefix.as_deref(), encoding);
    if let Some(format) = format {
        let secret = envelope.secret.ok_or_else(|| {
            misuse("give one of the hook's secrets, with --secret or FENCEPOST_HOOK_SECRET")
        })?;
        let signature = format
            .sign(&Secret(secret), Request { path: "/", query: "", headers: &headers, body: &body })
            .map_err(misuse)?;
        headers.insert(HeaderName::try_from(format.header())?, signature.try_into()?);
    }
    let path = envelope.path.map(|path| format!("/{}", path.trim_start_matches('/'))).unwrap_or_default();
    Ok(client.deliver(&format!("{tenant}/{name}{path}"), headers, body, format.is_none()).await?)
}

fn headers(scheme: Scheme, content_type: &'static str, envelope: &Envelope) -> Result<HeaderMap> {
    let value = |flag: &str, text: &str| {
        HeaderValue::try_from(text).map_err(|_| misuse(format!("{flag} cannot be sent in a header")))
    };
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(
        id_header(scheme),
        value("--id", &envelope.id.clone().unwrap_or_else(|| Uuid::now_v7().to_string()))?,
    );
    if scheme == Scheme::Standard {
        headers.insert("webhook-timestamp", Utc::now().timestamp().into());
    }
    match (&envelope.event, scheme) {
        (Some(event), Scheme::Github) => drop(headers.insert("x-github-event", value("--event", event)?)),
        (Some(_), _) => return Err(misuse("--event is for the `github` scheme; use --header")),
        (None, _) => {}
    }
    headers.extend(envelope.headers.iter().cloned().collect::<HeaderMap>());
    if scheme == Scheme::Github && !headers.contains_key("x-github-event") {
        return Err(misuse("GitHub names the event in a header; give --event, such as --event push"));
    }
    Ok(headers)
}
