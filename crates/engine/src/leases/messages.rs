//! Messages between agents. A message is a task without an input in its recipient's queue, plus an
//! encrypted row that is decrypted only for a lease. So a message is held, retried and acknowledged
//! as any task is.

use std::sync::Arc;
use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use fencepost_domain::access::scopes;
use fencepost_domain::catalog::agent;
use fencepost_domain::events::EventType;
use fencepost_domain::infra::check;
use fencepost_domain::leases::message;
use fencepost_domain::usage::flow;
use fencepost_store::events::{Author, EventSubject};
use fencepost_store::tasks::NewTask;
use fencepost_store::{self as store, Detail, Tx};
use fencepost_wire::{
    Agent, AttemptId, Code, CreateTask, Error, Json, Lease, Message, MessageId, MessageQuery,
    Recipient, Result, Scope, SendMessage, SendReply, SentMessage, Source, SourceKind, TaskId,
    TaskState, TenantId,
};
use serde_json::json;

use super::attempts::Attempts;
use super::fences::Fences;
use crate::access::caller::Caller;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::keys::Keys;
use crate::access::permission::{Can, SendMessages, Work};
use crate::events::watcher::Watcher;
use crate::infra::background::{BackgroundTask, Pass};
use crate::infra::batcher::only;
use crate::infra::database::Database;
use crate::infra::support::new_id;
use crate::infra::tenant_turns::{self, Turn};
use crate::infra::{Infra, paging};

const EXPIRY_BATCH: u32 = 200;
pub(crate) const REPLY: &str = "reply";
pub(crate) const MESSAGE: &str = "message";

pub(crate) fn place(kind: &str, tenant: TenantId, task: TaskId) -> String {
    format!("{kind} {tenant} {task}")
}

/// Carries messages between agents.
pub struct Messages {
    db: Database,
    keys: Arc<Keys>,
    watcher: Arc<Watcher>,
    fences: Arc<Fences>,
    attempts: Arc<Attempts>,
}

impl Messages {
    pub(crate) fn new(
        infra: &Infra,
        keys: &Arc<Keys>,
        watcher: &Arc<Watcher>,
        fences: &Arc<Fences>,
        attempts: &Arc<Attempts>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            keys: keys.clone(),
            watcher: watcher.clone(),
            fences: fences.clone(),
            attempts: attempts.clone(),
        })
    }

    pub async fn send(
        &self,
        caller: &Can<SendMessages>,
        request: SendMessage,
        key: IdempotencyKey,
    ) -> Result<Replayable<SentMessage>> {
        let ttl_seconds = message::check(&request)?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        if let Some(sent) = tx
            .replay(key.bind(caller, "send_message", &self.keyed_digest(&request)))
            .await?
        {
            return Ok(Replayable::replay(sent));
        }
        let id = new_id::<MessageId>();
        let tenant = caller.tenant();
        let mut recipients = Vec::new();
        let expires_at =
            tx.now().await?.trunc_subsecs(0) + TimeDelta::seconds(i64::from(ttl_seconds) + 1);
        let agents = recipients_of(&mut tx, caller, &request).await?;
        if agents.len() > 1 {
            // The tenant's lock must come before the agents' rows, which making each task locks.
            tx.lock_tenant().await?;
        }
        for Agent { name: agent, .. } in agents {
            let title = request
                .topic
                .as_ref()
                .map_or("A message".into(), |topic| format!("A message on {topic}"));
            let task = NewTask {
                tenant,
                id: new_id(),
                fields: CreateTask {
                    title,
                    agent: Some(agent.clone()),
                    reference: Some(id.to_string()),
                    ..CreateTask::default()
                },
                source: Some(Source {
                    kind: SourceKind::Message,
                    ..Source::default()
                }),
                creator: caller.author().clone(),
                parent: None,
            };
            only(store::tasks::create(&mut tx, &[&task]).await?)?;
            let unsigned = Message {
                id,
                sender: caller.actor().clone(),
                sender_agent: caller.agent_scope().cloned(),
                recipient: agent.to_string(),
                topic: request.topic.clone(),
                expires_at,
                body: request.body.clone(),
                signature: String::new(),
            };
            store::leases::add_message(
                &mut tx,
                id,
                task.id,
                expires_at,
                &self.encrypt(MESSAGE, tenant, task.id, unsigned).1,
            )
            .await?;
            recipients.push(Recipient {
                agent,
                task_id: task.id,
                state: TaskState::Ready,
                reply: None,
            });
        }
        let sent = SentMessage { id, recipients };
        for recipient in &sent.recipients {
            tx.wake_workers(Some(&recipient.agent));
        }
        tx.commit_with_outcome(&sent).await?;
        Ok(Replayable::fresh(sent))
    }

    /// Shows a message to its sender, and to nobody else.
    pub async fn get(
        &self,
        caller: &Can<SendMessages>,
        id: MessageId,
        query: &MessageQuery,
    ) -> Result<SentMessage> {
        let wait = paging::wait(query.wait_seconds)?;
        let read = || self.read_sent(caller, id);
        let is_settled = |sent: &SentMessage| {
            sent.recipients
                .iter()
                .all(|one| one.reply.is_some() || one.state.is_finished())
        };
        let first = read().await?.ok_or_else(|| Error::not_found(MESSAGE))?;
        if wait.is_zero() || is_settled(&first) {
            return Ok(first);
        }
        Ok(self
            .watcher
            .watch(caller.tenant(), Some(caller), wait, read, is_settled)
            .await
            .unwrap_or(first))
    }

    async fn read_sent(
        &self,
        caller: &Caller,
        id: MessageId,
    ) -> store::Result<Option<SentMessage>> {
        let tenant = caller.tenant();
        let mut recipients = Vec::new();
        let mut tx = self.db.begin(tenant).await?;
        for encrypted in store::leases::list_message_copies(&mut tx, id).await? {
            let message = self.decrypt(MESSAGE, tenant, encrypted.task, &encrypted.message)?;
            let is_own = message.sender == *caller.actor()
                && message.sender_agent.as_ref() == caller.agent_scope();
            let Some((task, agent)) =
                store::tasks::find(&mut tx, encrypted.task, None, Detail::Summary)
                    .await?
                    .filter(|_| is_own)
                    .zip(message.recipient.parse().ok())
            else {
                continue;
            };
            let reply = encrypted
                .reply
                .map(|reply| self.decrypt(REPLY, tenant, task.id, &reply))
                .transpose()?;
            recipients.push(Recipient {
                agent,
                task_id: task.id,
                state: task.state,
                reply,
            });
        }
        Ok((!recipients.is_empty()).then_some(SentMessage { id, recipients }))
    }

    /// Stores the reply to a message. A later reply replaces an earlier one, as after a second
    /// delivery.
    pub async fn reply(
        &self,
        caller: &Can<Work>,
        id: AttemptId,
        request: SendReply,
        key: IdempotencyKey,
    ) -> Result<Replayable<Message>> {
        message::check_body(&request.body)?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        let saved = tx
            .replay(key.bind(caller, "reply", &self.keyed_digest(&(id, &request))))
            .await?;
        let tenant = caller.tenant();
        let none = || Error::conflict("the attempt's task is no message");
        if let Some(task) = saved {
            let encrypted = store::leases::find_message(&mut tx, task)
                .await?
                .and_then(|encrypted| encrypted.reply)
                .ok_or_else(none)?;
            return Ok(Replayable::replay(
                self.decrypt(REPLY, tenant, task, &encrypted)?,
            ));
        }
        let attempt = self
            .fences
            .lock_attempt(&mut tx, caller, id, &request.fence)
            .await?;
        let asked = self.decrypt(
            MESSAGE,
            tenant,
            attempt.task_id,
            &store::leases::find_message(&mut tx, attempt.task_id)
                .await?
                .ok_or_else(none)?
                .message,
        )?;
        let unsigned = Message {
            id: new_id(),
            sender: caller.actor().clone(),
            sender_agent: Some(attempt.agent.clone()),
            recipient: asked.id.to_string(),
            expires_at: tx.now().await?.trunc_subsecs(0)
                + TimeDelta::seconds(message::DEFAULT_TTL_SECONDS.into()),
            body: request.body,
            ..asked
        };
        let (reply, encrypted) = self.encrypt(REPLY, tenant, attempt.task_id, unsigned);
        store::leases::set_reply(&mut tx, attempt.task_id, &encrypted).await?;
        let subject = EventSubject::Task {
            id: attempt.task_id,
            agent: Some(&attempt.agent),
            attempt: Some(id),
        };
        let data = json!({"message_id": reply.id, "body_bytes": reply.body.as_str().len()});
        tx.emit(EventType::AttemptReplied, subject, caller.author(), data)
            .await?;
        tx.commit_with_outcome(&attempt.task_id).await?;
        Ok(Replayable::fresh(reply))
    }

    /// Gives a lease its message, if its task is one. The inner error says why the task has been
    /// cancelled instead.
    pub(crate) async fn attach_to(
        &self,
        caller: &Caller,
        mut lease: Lease,
    ) -> Result<Result<Lease, &'static str>> {
        if !may_be_message(&lease) {
            return Ok(Ok(lease));
        }
        let mut tx = self.db.begin(caller.tenant()).await?;
        // A child inherits its parent's source, and not its message.
        let Some(encrypted) = store::leases::find_message(&mut tx, lease.task.id).await? else {
            return Ok(Ok(lease));
        };
        let opened = self
            .decrypt(MESSAGE, caller.tenant(), lease.task.id, &encrypted.message)
            .map_err(|_| "the message has been damaged");
        match opened.and_then(|message| {
            message::reason_to_withhold(&message, &lease).map_or(Ok(message), Err)
        }) {
            Ok(message) => {
                lease.task.input = Some(message.body.clone());
                lease.message = Some(Box::new(message));
                Ok(Ok(lease))
            }
            Err(why) => {
                cancel(
                    &mut tx,
                    &[lease.task.id],
                    why,
                    &[TaskState::Waiting, TaskState::Ready, TaskState::Active],
                )
                .await?;
                tx.commit().await?;
                // Nobody else has the fence, and the attempt would keep its slot for a whole lease.
                let _ = self
                    .attempts
                    .release_undelivered(caller, None, &[lease.attempt])
                    .await;
                Ok(Err(why))
            }
        }
    }

    /// Hashes a request under a secret key. An idempotency record keeps a digest of its request,
    /// and a plain digest would give a guessable body away.
    fn keyed_digest(&self, request: &impl serde::Serialize) -> String {
        self.keys.fence.keyed_digest(Json::of(request).as_str())
    }

    /// Signs and encrypts a message. The signature is encrypted too, since it would give a
    /// guessable body away.
    fn encrypt(
        &self,
        kind: &str,
        tenant: TenantId,
        task: TaskId,
        unsigned: Message,
    ) -> (Message, Vec<u8>) {
        let signed = message::sign(&self.keys.signers().evidence.current, unsigned);
        let encrypted = self.keys.root.encrypt(
            &place(kind, tenant, task),
            Json::of(&signed).as_str().as_bytes(),
        );
        (signed, encrypted)
    }

    fn decrypt(
        &self,
        kind: &str,
        tenant: TenantId,
        task: TaskId,
        encrypted: &[u8],
    ) -> store::Result<Message> {
        let plain = self
            .keys
            .root
            .decrypt(&place(kind, tenant, task), encrypted);
        plain
            .and_then(|plain| serde_json::from_slice(&plain).ok())
            .ok_or_else(|| store::Error::Failed(format!("the {kind} of {task} does not open")))
    }
}

pub(crate) fn may_be_message(lease: &Lease) -> bool {
    lease
        .task
        .source
        .as_ref()
        .is_some_and(|source| source.kind == SourceKind::Message)
}

/// Finds a message's recipients. A token that is bound to an agent may send to that agent and its
/// `delegates_to`. Any other token needs `tasks:write`.
async fn recipients_of(tx: &mut Tx, caller: &Caller, request: &SendMessage) -> Result<Vec<Agent>> {
    let agent_scope = match caller.agent_scope() {
        Some(own) => Some((
            own,
            store::catalog::find_agent(tx, own)
                .await?
                .map(|agent| agent.delegates_to)
                .unwrap_or_default(),
        )),
        None if caller.has(Scope::TasksWrite) => None,
        None => return Err(scopes::missing(&[Scope::TasksWrite])),
    };
    let check_recipient = |agent: &Agent| match &agent_scope {
        Some((own, others)) if agent.name != **own && !others.contains(&agent.name) => {
            Err(Error::new(
                Code::InsufficientScope,
                format!(
                    "`{}` is not among the `delegates_to` of the agent `{own}`",
                    agent.name
                ),
            ))
        }
        _ if !flow::admits(agent.submitters.as_deref(), caller.actor()) => {
            Err(flow::not_a_submitter(caller.actor(), &agent.name))
        }
        _ if agent.requires_approval => Err(Error::invalid("to", message::UNSEEN)),
        _ => Ok(()),
    };
    match (&request.to, &request.topic) {
        (Some(name), _) => {
            let agent = store::catalog::find_agent(tx, name)
                .await?
                .ok_or_else(|| agent::unknown("to", name))?;
            check_recipient(&agent).map(|()| vec![agent])
        }
        (None, Some(topic)) => {
            let mut agents =
                store::catalog::agents_on_topic(tx, topic, message::MAX_RECIPIENTS as u32 + 1)
                    .await?;
            check::count("topic (its agents)", agents.len(), message::MAX_RECIPIENTS)?;
            agents.retain(|agent| check_recipient(agent).is_ok());
            match agents.is_empty() {
                true => Err(Error::invalid(
                    "topic",
                    format_args!(
                        "no agent that takes the sender's messages has `{topic}` among its `topics`"
                    ),
                )),
                false => Ok(agents),
            }
        }
        (None, None) => Ok(Vec::new()),
    }
}

/// Cancels those of the tasks that are in one of these states.
async fn cancel(tx: &mut Tx, tasks: &[TaskId], reason: &str, states: &[TaskState]) -> Result<()> {
    let mut tx = tx.lock_tenant().await?;
    let locked = store::tasks::lock_all(&mut tx, tasks, None).await?;
    let ids = Vec::from_iter(
        locked
            .iter()
            .filter(|task| states.contains(&task.facts.state))
            .map(|task| task.id),
    );
    Ok(store::tasks::stop(
        &mut tx,
        &ids,
        TaskState::Cancelled,
        Some(reason),
        &Author::system("messages"),
    )
    .await?)
}

impl BackgroundTask for Messages {
    const NAME: &str = "message_expiry";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        let read = |except: Vec<TenantId>| async move {
            store::leases::expired_messages(
                &mut self.db.read_across_tenants().await?,
                &except,
                EXPIRY_BATCH,
            )
            .await
        };
        let expire = |turn: Turn<TaskId>| async move {
            let mut tx = self.db.begin_in_background(turn.tenant).await?;
            cancel(
                &mut tx,
                &turn.items,
                message::EXPIRED,
                &[TaskState::Waiting, TaskState::Ready],
            )
            .await?;
            store::leases::mark_expired(&mut tx, &turn.items).await?;
            tx.commit().await?;
            Ok(turn.may_have_more)
        };
        tenant_turns::serve(tenant_turns::gather(EXPIRY_BATCH, read).await?, expire).await
    }
}
