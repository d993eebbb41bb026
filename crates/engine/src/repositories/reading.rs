//! Lists and sums the work in repositories. Such work belongs to no single agent, so a token that
//! is bound to an agent sees none.

use std::sync::Arc;

use fencepost_domain::infra::check;
use fencepost_store::repositories::{Grouping, SumsFilter};
use fencepost_store::{self as store, Position};
use fencepost_wire::{
    Page, RepositoryReport, RepositorySumsQuery, RepositoryWork, RepositoryWorkQuery, Result,
    limits,
};
use uuid::Uuid;

use super::keeping::RepositoryKeeper;
use crate::access::caller::Caller;
use crate::access::permission::{Can, ReadTasks};
use crate::events::log::Events;
use crate::infra::Infra;
use crate::infra::database::{Database, UnitOfWork};
use crate::infra::paging::{Paging, TextsKey, bad_query, in_query};

pub struct Repositories {
    db: Database,
    events: Arc<Events>,
    keeper: Arc<RepositoryKeeper>,
}

impl Repositories {
    pub(crate) fn new(
        infra: &Infra,
        events: &Arc<Events>,
        keeper: &Arc<RepositoryKeeper>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            events: events.clone(),
            keeper: keeper.clone(),
        })
    }

    pub async fn list_work(
        &self,
        caller: &Can<ReadTasks>,
        query: &RepositoryWorkQuery,
    ) -> Result<Page<RepositoryWork>> {
        let paging = Paging::new(query.limit, query.cursor.as_deref())?;
        let repository = stored_name(&query.repository)?;
        let mut found = Vec::new();
        if caller.agent_scope().is_none() {
            let mut tx = self.begin_up_to_date(caller).await?;
            let before = paging.after.unwrap_or_default();
            found = store::repositories::list(
                &mut tx,
                &repository,
                query.pull_request,
                before,
                paging.fetch(),
            )
            .await?;
        }
        Ok(paging.page(found, |work| Position {
            at: work.created_at,
            id: work
                .run_id
                .map(Uuid::from)
                .or(work.task_id.map(Uuid::from))
                .unwrap_or_default(),
        }))
    }

    pub async fn sum_work(
        &self,
        caller: &Can<ReadTasks>,
        query: &RepositorySumsQuery,
    ) -> Result<RepositoryReport> {
        let paging = Paging::<TextsKey<4>>::new(query.limit, query.cursor.as_deref())?;
        let grouping = grouping(&query.group_by)?;
        let repository = query.repository.as_deref().map(stored_name).transpose()?;
        if query.pull_request.is_some() && repository.is_none() {
            return Err(bad_query("pull_request", "needs `repository`"));
        }
        if caller.agent_scope().is_some() {
            return Ok(RepositoryReport::default());
        }
        let filter = SumsFilter {
            repository: repository.as_deref(),
            pull_request: query.pull_request,
            agent: query.agent.as_ref(),
            from: query.from,
        };
        let mut tx = self.begin_up_to_date(caller).await?;
        let mut whole =
            store::repositories::list_sums(&mut tx, &filter, &Grouping::default(), None, 1).await?;
        let after = paging.after.as_ref().map(|cursor| &cursor.0);
        let groups =
            store::repositories::list_sums(&mut tx, &filter, &grouping, after, paging.fetch())
                .await?;
        let page = paging.page(groups, |(key, _)| TextsKey(key.clone()));
        Ok(RepositoryReport {
            total: whole.pop().map(|(_, group)| group.sums).unwrap_or_default(),
            items: page.items.into_iter().map(|(_, group)| group).collect(),
            next_cursor: page.next_cursor,
        })
    }

    /// Takes in a batch of events first, so that a reader sees its own writes unless the pass is far behind.
    async fn begin_up_to_date(&self, caller: &Caller) -> Result<UnitOfWork> {
        self.events.publish().await?;
        self.keeper.read_on(caller.tenant()).await?;
        Ok(self.db.begin(caller.tenant()).await?)
    }
}

fn stored_name(repository: &str) -> Result<String> {
    check::line("repository", repository, limits::KEY_CHARS).map_err(in_query)?;
    Ok(repository.to_ascii_lowercase())
}

fn grouping(group_by: &[String]) -> Result<Grouping> {
    let mut grouping = Grouping {
        by_repository: group_by.is_empty(),
        ..Grouping::default()
    };
    for word in group_by.iter().flat_map(|words| words.split(',')) {
        match (word.trim(), grouping.period) {
            ("day", None) => grouping.period = Some("day"),
            ("week", None) => grouping.period = Some("week"),
            ("agent", _) => grouping.by_agent = true,
            ("repository", _) => grouping.by_repository = true,
            ("pull_request", _) => {
                grouping.by_repository = true;
                grouping.by_pull_request = true;
            }
            _ => {
                return Err(bad_query(
                    "group_by",
                    "expected any of `agent`, `repository`, `pull_request`, and one of `day` and `week`",
                ));
            }
        }
    }
    Ok(grouping)
}
