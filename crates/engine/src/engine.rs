//! Wires the services together, and starts and stops their background tasks.

use std::sync::Arc;

use fencepost_domain::infra::egress::Policy;
use fencepost_store::Store;
use fencepost_wire::Result;

use crate::a2a::A2a;
use crate::access::authenticator::Authenticator;
use crate::access::idempotency::IdempotencyRetention;
use crate::access::key_rotation::KeyRotation;
use crate::access::keys::encryption::MasterKey;
use crate::access::keys::{Keys, OpenError};
use crate::access::rate_limits::RateLimits;
use crate::access::refusals::Refusals;
use crate::access::sign_in::SignIn;
use crate::access::tenants::Tenants;
use crate::access::tokens::Tokens;
use crate::apply::settings::Applier;
use crate::approvals::due_reviews::Reviews;
use crate::approvals::reading::Approvals;
use crate::catalog::agents::Agents;
use crate::catalog::definitions::Definitions;
use crate::catalog::forge_access::ForgeAccess;
use crate::catalog::issuers::Issuers;
use crate::catalog::secrets::Secrets;
use crate::catalog::sign_in::IssuerSignIn;
use crate::catalog::skills::Skills;
use crate::decisions::deciding::Decisions;
use crate::events::audit::Audit;
use crate::events::log::Events;
use crate::events::watcher::Watcher;
use crate::forges::watcher::ForgeWatcher;
use crate::hooks::deliveries::Deliveries;
use crate::hooks::settings::Hooks;
use crate::infra::Infra;
use crate::infra::bucket::Bucket;
use crate::leases::artifacts::Artifacts;
use crate::leases::attempts::Attempts;
use crate::leases::checkpoints::Checkpointing;
use crate::leases::claims::Claims;
use crate::leases::conversations::Conversations;
use crate::leases::delegation::Delegation;
use crate::leases::fences::Fences;
use crate::leases::liveness::Liveness;
use crate::leases::logs::Logs;
use crate::leases::memory::Memory;
use crate::leases::messages::Messages;
use crate::leases::pushes::Pushes;
use crate::leases::questions::Questions;
use crate::leases::runners::Runners;
use crate::leases::steering::Steering;
use crate::leases::storage::Storage;
use crate::monitoring::forge_checks::ForgeChecker;
use crate::monitoring::status::Monitoring;
use crate::repositories::keeping::RepositoryKeeper;
use crate::repositories::reading::Repositories;
use crate::retention::pruning::Pruner;
use crate::schedules::settings::Schedules;
use crate::schedules::ticks::Ticks;
use crate::subscriptions::push_configs::PushConfigs;
use crate::subscriptions::sender::Sender;
use crate::subscriptions::sender::wake::WakeCalls;
use crate::subscriptions::settings::Subscriptions;
use crate::tasks::Tasks;
use crate::tasks::fallbacks::Fallbacks;
use crate::tasks::queues::Queues;
use crate::tasks::receipts::Receipts;
use crate::transfer::Transfer;
use crate::usage::budgets::Budgets;
use crate::usage::reports::Reports;
use crate::workflows::callbacks::Callbacks;
use crate::workflows::calls::Calls;
use crate::workflows::commands::Runs;
use crate::workflows::definitions::Workflows;
use crate::workflows::dispatcher::Dispatcher;
use crate::workflows::executor::Executor;
use crate::workflows::graphs::Graphs;
use crate::workflows::reading::RunReader;
use crate::workflows::receipts::RunReceipts;
use crate::workflows::triggers::Triggers;

/// One replica's services. A front door calls them as in `engine.tasks.create(…)`.
pub struct Engine {
    infra: Infra,
    pub keys: Arc<Keys>,
    pub auth: Arc<Authenticator>,
    pub key_rotation: Arc<KeyRotation>,
    pub tenants: Arc<Tenants>,
    pub tokens: Arc<Tokens>,
    pub sign_in: Arc<SignIn>,
    pub refusals: Arc<Refusals>,
    pub events: Arc<Events>,
    pub audit: Arc<Audit>,
    pub budgets: Arc<Budgets>,
    pub reports: Arc<Reports>,
    reviews: Arc<Reviews>,
    pub approvals: Arc<Approvals>,
    pub secrets: Arc<Secrets>,
    pub agents: Arc<Agents>,
    pub skills: Arc<Skills>,
    pub issuers: Arc<Issuers>,
    pub issuer_sign_in: Arc<IssuerSignIn>,
    pub receipts: Arc<Receipts>,
    pub queues: Arc<Queues>,
    pub tasks: Arc<Tasks>,
    pub attempts: Arc<Attempts>,
    pub messages: Arc<Messages>,
    pub claims: Arc<Claims>,
    pub logs: Arc<Logs>,
    pub artifacts: Arc<Artifacts>,
    pub storage: Arc<Storage>,
    pub delegation: Arc<Delegation>,
    pub memory: Arc<Memory>,
    pub questions: Arc<Questions>,
    pub pushes: Arc<Pushes>,
    pub steering: Arc<Steering>,
    pub checkpoints: Arc<Checkpointing>,
    pub conversations: Arc<Conversations>,
    pub runners: Arc<Runners>,
    pub callbacks: Arc<Callbacks>,
    calls: Arc<Calls>,
    pub workflows: Arc<Workflows>,
    pub run_reader: Arc<RunReader>,
    pub run_receipts: Arc<RunReceipts>,
    pub runs: Arc<Runs>,
    dispatcher: Arc<Dispatcher>,
    triggers: Arc<Triggers>,
    pub decisions: Arc<Decisions>,
    repository_keeper: Arc<RepositoryKeeper>,
    pub repositories: Arc<Repositories>,
    pub hooks: Arc<Hooks>,
    pub deliveries: Arc<Deliveries>,
    forge_watcher: Arc<ForgeWatcher>,
    pub schedules: Arc<Schedules>,
    pub ticks: Arc<Ticks>,
    sender: Arc<Sender>,
    wake_calls: Arc<WakeCalls>,
    pub subscriptions: Arc<Subscriptions>,
    pub a2a: Arc<A2a>,
    pub push_configs: Arc<PushConfigs>,
    pub retention: Arc<Pruner>,
    pub transfer: Arc<Transfer>,
    pub apply: Arc<Applier>,
    pub monitoring: Arc<Monitoring>,
    pub forge_checker: Arc<ForgeChecker>,
}

impl Engine {
    /// Unlocks the installation's keys, or makes them. A server goes on to call
    /// [`Engine::start_background`].
    pub async fn open(
        store: Store,
        master_key: &MasterKey,
        public_url: &str,
        egress: Policy,
        bucket: Option<Bucket>,
    ) -> Result<Arc<Self>, OpenError> {
        let infra = Infra::new(store, public_url, egress, bucket)?;
        let keys = Arc::new(Keys::load(&infra.db, master_key).await?);
        // Each service is made from those before it, so no two can depend on each other.
        let rate_limits = RateLimits::new(&infra);
        let auth = Authenticator::new(&infra, &keys, &rate_limits);
        let key_rotation = KeyRotation::new(&infra, &keys, &auth);
        let tenants = Tenants::new(&infra, &auth);
        let tokens = Tokens::new(&infra, &keys, &auth, &tenants);
        let sign_in = SignIn::new(&infra, &keys, &auth, &tokens);
        let refusals = Refusals::new(&infra);
        let events = Events::new(&infra, &auth);
        let audit = Audit::new(&infra, &keys, &events);
        let watcher = Watcher::new(&infra, &auth);
        let budgets = Budgets::new(&infra);
        let reports = Reports::new(&infra, &events);
        let reviews = Reviews::new(&infra);
        let approvals = Approvals::new(&infra, &watcher, &reviews);
        let definitions = Definitions::new(&infra, &keys);
        let secrets = Secrets::new(&infra, &definitions);
        let forge_access = ForgeAccess::new(&infra, &secrets);
        let agents = Agents::new(&infra, &reviews, &secrets);
        let skills = Skills::new(&infra, &reviews, &definitions);
        let issuers = Issuers::new(&infra, &auth, &definitions, &secrets);
        let issuer_sign_in = IssuerSignIn::new(&infra, &auth, &secrets);
        let receipts = Receipts::new(&infra, &keys);
        let queues = Queues::new(&infra);
        let tasks = Tasks::new(&infra, &keys, &auth, &watcher, &reviews, &receipts);
        let fences = Fences::new(&keys);
        let attempts = Attempts::new(&infra, &fences);
        let messages = Messages::new(&infra, &keys, &watcher, &fences, &attempts);
        let claims = Claims::new(&infra, &keys, &auth, &queues, &fences, &attempts, &messages);
        let logs = Logs::new(&infra, &fences, &auth);
        let artifacts = Artifacts::new(&infra, &fences);
        let storage = Storage::new(&infra);
        let delegation = Delegation::new(&infra, &fences);
        let memory = Memory::new(&infra, &fences);
        let questions = Questions::new(&infra, &fences);
        let pushes = Pushes::new(&infra, &fences);
        let steering = Steering::new(&infra, &fences);
        let checkpoints = Checkpointing::new(&infra, &fences);
        let conversations = Conversations::new(&infra, &keys, &fences);
        let runners = Runners::new(&infra);
        let graphs = Graphs::new();
        let callbacks = Callbacks::new(&infra, &keys);
        let calls = Calls::new(&infra, &secrets, &forge_access);
        let executor = Executor::new(&graphs, &callbacks, &calls);
        let workflows = Workflows::new(&infra, &events, &definitions);
        let run_reader = RunReader::new(&infra, &auth, &watcher, &graphs, &callbacks);
        let run_receipts = RunReceipts::new(&infra, &keys, &receipts, &run_reader, &executor);
        let runs = Runs::new(&infra, &graphs, &executor, &run_reader, &run_receipts);
        let dispatcher = Dispatcher::new(&infra, &executor);
        let triggers = Triggers::new(&infra, &executor);
        let decisions = Decisions::new(&infra, &executor);
        let repository_keeper = RepositoryKeeper::new(&infra, &run_reader);
        let repositories = Repositories::new(&infra, &events, &repository_keeper);
        let hooks = Hooks::new(&infra, &definitions, &secrets, &forge_access);
        let deliveries = Deliveries::new(
            &infra,
            &rate_limits,
            &auth,
            &refusals,
            &definitions,
            &tasks,
            &executor,
        );
        let forge_watcher =
            ForgeWatcher::new(&infra, &forge_access, &deliveries, &decisions, &executor);
        let schedules = Schedules::new(&infra, &definitions, &secrets);
        let ticks = Ticks::new(&infra, &executor, &calls);
        let sender = Sender::new(
            &infra,
            &keys,
            &secrets,
            &forge_access,
            &definitions,
            &receipts,
            &run_reader,
            &run_receipts,
        );
        let wake_calls = WakeCalls::new(&infra, &secrets, &sender);
        let subscriptions = Subscriptions::new(&infra, &events, &definitions, &sender);
        let a2a = A2a::new(&infra, &auth, &watcher, &decisions);
        let push_configs = PushConfigs::new(&infra, &keys, &a2a);
        let retention = Pruner::new(&infra, &tenants, &events, &audit, &memory, &run_receipts);
        let transfer = Transfer::new(&infra, &keys, &events);
        let apply = Arc::new(Applier {
            db: infra.db.clone(),
            auth: auth.clone(),
            events: events.clone(),
            budgets: budgets.clone(),

            secrets: secrets.clone(),
            agents: agents.clone(),
            issuers: issuers.clone(),
            workflows: workflows.clone(),
            hooks: hooks.clone(),
            schedules: schedules.clone(),
            subscriptions: subscriptions.clone(),
        });
        let monitoring = Monitoring::new(&infra);
        let forge_checker = Arc::new(ForgeChecker {
            db: infra.db.clone(),
            access: forge_access,
            sender: sender.clone(),
        });
        Ok(Arc::new(Self {
            infra,
            keys,
            auth,
            key_rotation,
            tenants,
            tokens,
            sign_in,
            refusals,
            events,
            audit,
            budgets,
            reports,
            reviews,
            approvals,
            secrets,
            agents,
            skills,
            issuers,
            issuer_sign_in,
            receipts,
            queues,
            tasks,
            attempts,
            messages,
            claims,
            logs,
            artifacts,
            storage,
            delegation,
            memory,
            questions,
            pushes,
            steering,
            checkpoints,
            conversations,
            runners,
            callbacks,
            calls,
            workflows,
            run_reader,
            run_receipts,
            runs,
            dispatcher,
            triggers,
            decisions,
            repository_keeper,
            repositories,
            hooks,
            deliveries,
            forge_watcher,
            schedules,
            ticks,
            sender,
            wake_calls,
            subscriptions,
            a2a,
            push_configs,
            retention,
            transfer,
            apply,
            monitoring,
            forge_checker,
        }))
    }

    /// Records that this replica is alive, which ends any outage. Then keeps the background tasks
    /// running until [`Engine::stop`].
    pub async fn start_background(&self) -> Result<()> {
        let Infra { db, background, .. } = &self.infra;
        let liveness = Liveness {
            db: db.clone(),
            attempts: self.attempts.clone(),
        };
        background.start_and_wait(&Arc::new(liveness)).await?;
        background.start(&self.attempts);
        background.start(&self.events);
        background.start(&self.reports);
        background.start(&self.repository_keeper);
        background.start(&self.reviews);
        background.start(&self.dispatcher);
        background.start(&self.triggers);
        background.start(&self.forge_watcher);
        background.start(&self.ticks);
        background.start(&self.sender);
        background.start(&self.wake_calls);
        background.start(&self.run_receipts);
        background.start(&self.audit);
        background.start(&self.refusals);
        background.start(&self.keys);
        background.start(&self.retention);
        background.start(&Arc::new(IdempotencyRetention(db.clone())));
        background.start(&self.runners);
        background.start(&self.queues);
        background.start(&Fallbacks::new(&self.infra));
        background.start(&self.calls);
        background.start(&self.messages);
        if self.infra.bucket.is_some() {
            background.start(&self.storage);
        }

        let dispatcher = self.dispatcher.clone();
        background.keep_running("run_dispatch", move || dispatcher.clone().run());
        self.infra.wakeups.start(background, db.store());
        Ok(())
    }

    pub fn public_url(&self) -> &str {
        self.infra.links.base()
    }

    /// Takes the egress policy from reloaded settings. `None` means that the reload failed.
    pub fn reloaded(&self, egress: Option<Policy>) {
        self.infra
            .metrics
            .reload_failed
            .set(egress.is_none().into());
        if let Some(policy) = egress {
            self.infra.egress.replace(policy);
        }
    }

    /// Reports the replica as not ready, and ends long polls and streams. Other requests are still
    /// served.
    pub fn drain(&self) {
        self.infra.background.drain();
    }

    /// Stops the background work and closes the database connections.
    pub async fn stop(&self) {
        self.infra.background.stop().await;
        self.infra.db.store().close().await;
    }
}
