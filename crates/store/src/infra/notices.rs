//! Hints between replicas. They may be lost, so nothing depends on them but speed.

use sqlx::postgres::PgListener;

use super::statement::query;
use crate::{Result, Store};

const CHANNEL: &str = "fencepost";

pub struct Listener(PgListener);

impl Listener {
    /// Returns the next notice, or `None` if the connection was lost, and notices with it.
    pub async fn next(&mut self) -> Result<Option<String>> {
        Ok(self
            .0
            .try_recv()
            .await?
            .map(|notice| notice.payload().to_owned()))
    }
}

impl Store {
    pub fn can_listen(&self) -> bool {
        !self.behind_pooler
    }

    pub async fn listen(&self) -> Result<Listener> {
        let mut listener = PgListener::connect_with(&self.reserved).await?;
        listener.listen(CHANNEL).await?;
        Ok(Listener(listener))
    }

    /// Sent outside any change, because `NOTIFY` takes a lock that would serialize their commits.
    pub async fn notify(&self, notices: &[String]) -> Result<()> {
        let notify = query(sql!(
            "select pg_notify($1, notice) from unnest($2::text[]) notice"
        ));
        self.reserved_connection()
            .await?
            .execute(notify.bind(CHANNEL).bind(notices))
            .await
    }
}
