//! Webhooks arriving: verify, route, and commit the delivery together with its task.

mod findings;
mod log;
mod pull_requests;
mod unbatched;

pub(crate) use findings::Finding;
use std::num::NonZero;
use std::sync::{Arc, LazyLock};
use std::thread::available_parallelism;
use std::time::Duration;

use bytes::Bytes;
use fencepost_domain::hooks::signature::Format;
use fencepost_domain::hooks::{self, Decision, Request, sender};
use fencepost_domain::infra::{check, digest};
use fencepost_domain::usage::flow;
use fencepost_store::catalog::{Definition, FoundDefinition};
use fencepost_store::events::Author;
use fencepost_store::hooks::NewDelivery;
use fencepost_store::tasks::NewTask;
use fencepost_store::{self as store, Connection};
use fencepost_wire::{
    Accepted, Actor, Awaited, DeliveryOutcome, Error, HookSpec, Json, Name, Result, Scheme, Secret,
    SecretSpec, Source, StartRun, TenantId,
};
use http::HeaderMap;
use tokio::sync::Semaphore;

use crate::access::authenticator::{Authenticator, suspension};
use crate::access::caller::Caller;
use crate::access::permission::{Can, WriteTasks};
use crate::access::rate_limits::RateLimits;
use crate::access::refusals::Refusals;
use crate::access::request::{Credentials, RequestContext};
use crate::access::visibility::shown_to;
use crate::catalog::definitions::Definitions;
use crate::infra::Infra;
use crate::infra::batcher::{BatchOperation, Batcher, ROW_WEIGHT};
use crate::infra::database::Database;
use crate::infra::lookups::FindDefinitions;
use crate::infra::support::{compute, new_id};
use crate::infra::wakeups::Wakeups;
use crate::tasks::Tasks;
use crate::tasks::create::CreateTasks;
use crate::workflows::executor::Executor;

/// Hashing and parsing more than this would hold up other requests on the same thread.
const INLINE_BYTES: usize = 256 << 10;
/// Each template may take much memory, so small deliveries are routed one to a core. The budget
/// for request bodies already keeps the large ones few.
static TEMPLATE_SLOTS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(available_parallelism().map_or(1, NonZero::get)));
const PATH_CHARS: usize = 2_000;

/// A hook that is ready for a delivery. It is found before the body is read, so that a stray
/// request costs little.
#[derive(Clone)]
pub struct OpenHook {
    found: Arc<FoundDefinition<HookSpec>>,
    context: Arc<RequestContext>,
    /// The authenticated sender, if the hook has the `bearer` scheme.
    sender: Option<Caller>,
}

impl OpenHook {
    /// Slack's commands and interactions come as forms. They need a 200, and the person is shown
    /// its body.
    pub fn is_shown_to_a_person(&self, incoming: &Incoming) -> bool {
        let content_type = incoming
            .request()
            .header("content-type")
            .unwrap_or_default();
        self.found.definition.spec.scheme == Scheme::Slack
            && content_type.starts_with("application/x-www-form-urlencoded")
    }
}

#[derive(Clone)]
pub struct Incoming {
    /// What follows the hook's name in the URL.
    path: String,
    query: String,
    headers: HeaderMap,
    body: Bytes,
}

impl Incoming {
    pub fn new(path: &str, query: &str, headers: HeaderMap, body: Bytes) -> Self {
        let segments: Vec<_> = path
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        Self {
            path: check::truncate_for_storage(&format!("/{}", segments.join("/")), PATH_CHARS),
            query: query.into(),
            headers,
            body,
        }
    }

    /// Returns the body's size, or how large a compressed body can turn out.
    pub fn max_bytes(&self) -> usize {
        hooks::max_inflated_bytes(self.request()).unwrap_or(self.body.len())
    }

    fn request(&self) -> Request<'_> {
        Request {
            path: &self.path,
            query: &self.query,
            headers: &self.headers,
            body: &self.body,
        }
    }

    fn is_small(&self) -> bool {
        self.max_bytes() <= INLINE_BYTES
    }

    /// Runs work whose cost follows the size of the body.
    async fn process<T: Send + 'static>(
        self,
        work: impl FnOnce(Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.is_small() {
            return work(self);
        }
        compute(|| work(self)).await?
    }

    /// Runs work that evaluates the hook's templates, which can be slow however small the body is.
    async fn evaluate<T: Send + 'static>(
        self,
        work: impl FnOnce(Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = if self.is_small() {
            TEMPLATE_SLOTS.acquire().await.ok()
        } else {
            None
        };
        compute(move || {
            let _slot = slot;
            work(self)
        })
        .await?
    }
}

/// Takes in webhooks, and keeps their log.
pub struct Deliveries {
    db: Database,
    rate_limits: Arc<RateLimits>,
    auth: Arc<Authenticator>,
    refusals: Arc<Refusals>,
    definitions: Arc<Definitions>,
    tasks: Arc<Tasks>,
    executor: Arc<Executor>,
    hook_lookups: Batcher<FindDefinitions<HookSpec>>,
    batcher: Batcher<AcceptDeliveries>,
}

impl Deliveries {
    pub(crate) fn new(
        infra: &Infra,
        rate_limits: &Arc<RateLimits>,
        auth: &Arc<Authenticator>,
        refusals: &Arc<Refusals>,
        definitions: &Arc<Definitions>,
        tasks: &Arc<Tasks>,
        executor: &Arc<Executor>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            rate_limits: rate_limits.clone(),
            auth: auth.clone(),
            refusals: refusals.clone(),
            definitions: definitions.clone(),
            tasks: tasks.clone(),
            executor: executor.clone(),
            hook_lookups: Batcher::spawn(&infra.batchers),
            batcher: Batcher::spawn(&infra.batchers),
        })
    }

    pub async fn inbox(
        &self,
        tenant: &Name,
        hook: &Name,
        context: Arc<RequestContext>,
        token: Option<&str>,
    ) -> Result<OpenHook> {
        let found = self
            .hook_lookups
            .submit_unkeyed((tenant.clone(), Some(hook.clone())))
            .await?
            .pop();
        let found = found.ok_or_else(|| Error::not_found("hook"))?;
        context
            .hook
            .get_or_init(|| (found.definition.tenant, hook.clone()));
        // A sender can seldom add a header, and the address names the tenant anyway.
        let credentials = Credentials {
            context: &context,
            token,
            session: None,
            tenant: Some(tenant.as_str()),
        };
        let sender: Option<Can<WriteTasks>> = match found.definition.spec.scheme {
            Scheme::Bearer => Some(self.auth.authorize(credentials).await?),
            _ => None,
        };
        if sender
            .as_ref()
            .is_some_and(|sender| sender.tenant() != found.definition.tenant)
        {
            return Err(Error::not_found("hook"));
        }
        Ok(OpenHook {
            found,
            context,
            sender: sender.as_deref().cloned(),
        })
    }

    pub async fn deliver(
        self: &Arc<Self>,
        inbox: &OpenHook,
        incoming: Incoming,
    ) -> Result<Accepted> {
        // A token's request has been counted already.
        let request_rate = inbox.found.request_rate.filter(|_| inbox.sender.is_none());
        let service = self.clone();
        let own = inbox.clone();
        let (author, incoming) = incoming
            .process(move |incoming| Ok((service.verify(&own, incoming.request())?, incoming)))
            .await?;
        // The request is counted only once it is verified, or anyone could use up a tenant's
        // requests.
        self.rate_limits
            .count(inbox.found.definition.tenant, request_rate)
            .await?;
        if inbox.found.is_full {
            return Err(flow::storage_full());
        }
        self.note_for_forge(&inbox.found.definition, &incoming)
            .await?;
        let followed = self
            .follow_pull_request(&inbox.found.definition, &incoming)
            .await?;
        let own = inbox.clone();
        let source = followed.as_ref().map(|followed| followed.source.clone());
        let routed = incoming
            .evaluate(move |incoming| {
                prepare(
                    &own.found.definition,
                    author,
                    own.sender.as_ref(),
                    incoming,
                    source,
                )
            })
            .await?;
        if routed.start.is_some() || followed.is_some() {
            return Ok(Box::pin(self.accept_unbatched(None, routed, followed))
                .await?
                .value);
        }
        Ok(Accepted {
            challenge: routed.challenge,
            ..self.batcher.submit_unkeyed(routed.delivery).await?
        })
    }

    /// Returns the state of the delivery's task once it has finished, or after `wait`.
    pub async fn wait_for(
        &self,
        inbox: &OpenHook,
        accepted: &Accepted,
        wait: Duration,
    ) -> Option<Awaited> {
        let tenant = inbox.found.definition.tenant;
        let sender = inbox.sender.as_ref();
        let task = self
            .tasks
            .watch(tenant, sender, accepted.task_id?, wait)
            .await?;
        let is_own = task.source.as_ref().and_then(|source| source.delivery_id)
            == Some(accepted.delivery_id);
        let state = task.state;
        let url = self.tasks.url(task.id);
        let shown = match sender {
            Some(sender) => Some(shown_to(sender, task)),
            None if is_own && self.is_first_sending(tenant, accepted).await => Some(task),
            None => None,
        };
        let (result, reason) = shown
            .map(|task| (task.result, task.reason))
            .unwrap_or_default();
        Some(Awaited {
            state,
            finished: state.is_finished(),
            result,
            reason,
            url,
        })
    }

    /// Returns whether this signed request is new. Anyone who overhears a signed request can resend
    /// it, to any path and with any unsigned header, and must not learn the result that way.
    async fn is_first_sending(&self, tenant: TenantId, accepted: &Accepted) -> bool {
        let is_repeat = async {
            store::hooks::was_signed_before(&mut self.db.read(tenant).await?, accepted.delivery_id)
                .await
        };
        accepted.outcome == DeliveryOutcome::Routed
            && is_repeat.await.is_ok_and(|is_repeat| !is_repeat)
    }

    fn verify(
        &self,
        OpenHook {
            found,
            context,
            sender,
        }: &OpenHook,
        request: Request<'_>,
    ) -> Result<Author> {
        let Definition {
            tenant, name, spec, ..
        } = &found.definition;
        if let Some(format) = Format::new(
            spec.scheme,
            spec.header.as_deref(),
            spec.prefix.as_deref(),
            spec.encoding,
        ) {
            let mut secrets: Vec<Secret> = self.definitions.write_only(&found.definition)?;
            for (name, encrypted) in spec.secret_names.iter().zip(&found.secrets) {
                secrets.push(
                    self.definitions
                        .decrypt::<SecretSpec, _>(*tenant, name, encrypted)?,
                );
            }
            format.verify(&secrets, request, found.now.timestamp())?;
        }
        let author = match sender {
            Some(sender) => sender.author().clone(),
            None => context.identified_as(
                *tenant,
                Actor {
                    issuer: "hook".into(),
                    subject: name.as_str().into(),
                },
            ),
        };
        if found.suspended {
            Err(suspension())
        } else {
            Ok(author)
        }
    }
}

struct RoutedDelivery {
    delivery: NewDelivery,
    /// The run to start, if the route names a workflow.
    start: Option<Box<(Name, StartRun, Source)>>,
    /// The sender's challenge, which the reply must repeat.
    challenge: Option<String>,
}

/// Routes a request whose sender is known.
fn prepare(
    Definition {
        tenant, name, spec, ..
    }: &Definition<HookSpec>,
    author: Author,
    caller: Option<&Caller>,
    incoming: Incoming,
    followed: Option<Source>,
) -> Result<RoutedDelivery> {
    let id = new_id();
    let request = incoming.request();
    let routed = hooks::route(name, spec, id, request, followed)?;
    let key = |scope: &str, bytes: &[u8]| {
        digest::of_parts(&[
            tenant.0.as_bytes(),
            name.as_str().as_bytes(),
            scope.as_bytes(),
            bytes,
        ])
    };
    let body_identifies = sender::profile(spec.scheme).body_identifies;
    let mut delivery = NewDelivery {
        tenant: *tenant,
        id,
        hook: name.clone(),
        id_key: routed.sender_id.map(|id| key(request.path, id.as_bytes())),
        body_key: body_identifies
            .then(|| key(request.path, &hooks::signed_bytes(spec.scheme, request))),
        signed_key: caller.is_none().then(|| {
            key(
                hooks::signed_id(spec.scheme, request),
                &hooks::signed_bytes(spec.scheme, request),
            )
        }),
        dedupe_key: None,
        replay_of: None,
        outcome: DeliveryOutcome::Unmatched,
        route: routed.route,
        misses: (!routed.misses.is_empty()).then(|| Json::of(&routed.misses)),
        task: None,
        event: routed.event,
        detail: None,
        headers: Json::of(
            &request
                .public_headers(spec.header.as_deref())
                .collect::<Vec<_>>(),
        ),
        path: incoming.path,
        query: incoming.query,
        body: incoming.body,
        author,
    };
    let mut start = None;
    let mut challenge = None;
    match routed.decision {
        Decision::Task { task, dedupe_key } => {
            let (fields, source) = *task;
            caller
                .zip(fields.agent.as_ref())
                .into_iter()
                .try_for_each(|(caller, agent)| caller.check_agent_scope(agent))?;
            let creator = delivery.author.clone();
            delivery.task = Some(NewTask {
                tenant: *tenant,
                id: new_id(),
                fields,
                source: Some(source),
                creator,
                parent: None,
            });
            delivery.dedupe_key = dedupe_key.map(|text| key("", text.as_bytes()));
            delivery.outcome = DeliveryOutcome::Routed;
        }
        Decision::Run {
            workflow,
            run,
            dedupe_key,
        } => {
            caller.into_iter().try_for_each(Caller::check_unbound)?;
            start = Some(Box::new((workflow, run.0, run.1)));
            delivery.dedupe_key = dedupe_key.map(|text| key("", text.as_bytes()));
            delivery.outcome = DeliveryOutcome::Routed;
        }
        Decision::Ignored { challenge: asked } => {
            delivery.outcome = DeliveryOutcome::Ignored;
            challenge = asked;
        }
        Decision::Unmatched => {}
        Decision::Error(why) => {
            delivery.outcome = DeliveryOutcome::Error;
            delivery.detail = Some(why);
        }
    }
    Ok(RoutedDelivery {
        delivery,
        start,
        challenge,
    })
}

pub(crate) enum AcceptDeliveries {}

impl BatchOperation for AcceptDeliveries {
    type Item = NewDelivery;
    type Stored = Accepted;
    type Done = Accepted;
    /// Only a replay has an `Idempotency-Key`. Other deliveries are told apart by their own keys.
    type Saved = Accepted;

    const NAME: &str = "deliver";
    const NEEDS_TRANSACTION: bool = true;

    fn tenant(delivery: &NewDelivery) -> TenantId {
        delivery.tenant
    }

    fn weight(delivery: &NewDelivery) -> usize {
        ROW_WEIGHT + delivery.body.len() + delivery.task.as_ref().map_or(0, CreateTasks::weight)
    }

    async fn apply(
        connection: &mut Connection,
        deliveries: &[&NewDelivery],
    ) -> store::Result<Vec<Result<Accepted>>> {
        store::hooks::accept_deliveries(connection, deliveries).await
    }

    fn to_save(_: &NewDelivery, accepted: &Accepted) -> Option<Accepted> {
        Some(accepted.clone())
    }

    fn finish(wakeups: &Wakeups, delivery: NewDelivery, accepted: Accepted) -> Accepted {
        wakeups.events_staged();
        if accepted.outcome == DeliveryOutcome::Routed {
            wakeups.task_ready(delivery.tenant, delivery.agent());
        }
        accepted
    }
}
