//! Seeded, racing calls to two replicas. No limit is ever exceeded, and no free slot stays unused.

use std::cell::RefCell;

use futures_util::future::join_all;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::support::*;

const SLOTS: i64 = 4;
const ROUNDS: usize = 40;

/// A cancelled attempt keeps its lease past its end, so the test notes when each lease was given
/// up.
const NOTE_LET_GO: &str = "
    create table public.let_go (id uuid, at timestamptz);
    create function public.note() returns trigger language plpgsql security definer as $$ begin
        insert into public.let_go values (new.id, clock_timestamp()); return new;
    end $$;
    create trigger note after update on fencepost.attempts
        for each row when (old.leased and not new.leased) execute function public.note();
    create view public.leases as
        select id, concurrency_key, tstzrange(started_at, at) as held from fencepost.attempts left join public.let_go using (id)";

const MOST_AT_ONCE: &str =
    "select max((select count(*) from leases b where b.held @> lower(a.held))) from leases a";
const KEYS_SHARED: &str = "leases a join leases b on a.concurrency_key = b.concurrency_key and a.id < b.id and a.held && b.held";
const STARTABLE: &str = "fencepost.tasks t where state = 'ready'
    and not exists (select from fencepost.attempts a where leased and a.concurrency_key = t.concurrency_key)";
const DUPLICATED: &str =
    "(select from fencepost.tasks where finished_at is null and on_conflict <> 'queue'
    group by concurrency_key having count(*) > 1) keys";

#[derive(Clone, Copy, Debug)]
enum Call {
    Create(&'static str),
    Claim,
    Start,
    Cancel,
    Retry,
    End(&'static str),
    Expire,
}

struct Mix<'a> {
    app: &'a App,
    /// The tasks that may be retried. Tasks with a dropping or replacing key are left out, since a
    /// retry would put a second task beside the key's holder.
    tasks: RefCell<Vec<Value>>,
    leases: RefCell<Vec<Value>>,
}

impl Mix<'_> {
    async fn call(&self, api: &Api, call: Call, pick: usize) {
        let task = self.tasks.borrow().iter().rev().nth(pick % 12).cloned();
        let take_lease = || {
            let mut leases = self.leases.borrow_mut();
            pick.checked_rem(leases.len())
                .map(|index| leases.swap_remove(index))
        };
        let reply = match (call, task) {
            (Call::Create(policy), _) => {
                let key = json!({"key": format!("{policy}{}", pick % 2), "on_conflict": policy});
                let fields = json!({
                    "concurrency": (policy != "none").then_some(key),
                    "fairness_key": ([None, Some("a"), Some("b")][pick % 3]),
                    "priority": pick % 5 / 4,
                });
                let reply = api.submit(fields).await;
                self.tasks
                    .borrow_mut()
                    .extend(matches!(policy, "none" | "queue").then(|| reply.expect(201)));
                reply
            }
            (Call::Claim, _) => return self.claim(api, 1 + pick % 3).await,
            (Call::Start, Some(task)) => {
                let reply = api.command(&task, "attempts", json!({})).await;
                self.leases
                    .borrow_mut()
                    .extend((reply.status == 201).then(|| reply.json.clone()));
                reply
            }
            (Call::Cancel, Some(task)) => api.command(&task, "cancel", json!({})).await,
            (Call::Retry, Some(task)) => api.command(&task, "retry", json!({})).await,
            (Call::End(how), _) => {
                let Some(lease) = take_lease() else { return };
                if how != "released"
                    && api
                        .fenced(&lease, "complete", json!({"outcome": how}))
                        .await
                        .status
                        == 200
                {
                    return;
                }
                api.fenced(&lease, "release", json!({})).await
            }
            (Call::Expire, _) => {
                let Some(lease) = take_lease() else { return };
                return self.app.let_lapse(&lease).await;
            }
            (_, None) => return,
        };
        assert!(
            matches!(reply.status, 200 | 201 | 409),
            "{call:?}: {}",
            reply.text
        );
    }

    async fn claim(&self, api: &Api, max: usize) {
        let leases = api.claim(json!({"max": max})).await;
        self.leases.borrow_mut().extend(leases);
    }
}

#[tokio::test]
async fn no_limit_is_exceeded_and_no_slot_is_wasted() {
    use Call::*;
    let policy = json!({"max_concurrency": SLOTS, "retry_backoff_seconds": 0, "max_attempts": 2, "lease_seconds": 3_600});
    let app = App::with_agent(policy).await;
    let (_replica, other) = app.replica().await;
    let replicas = [&app.admin, &other];
    let database = &app.database;
    database.execute(NOTE_LET_GO).await;

    let mut calls = vec![
        Claim, Claim, Claim, Claim, Start, Cancel, Cancel, Retry, Expire,
    ];
    calls.extend(["none", "queue", "drop", "replace"].map(Create));
    calls.extend(["succeeded", "succeeded", "succeeded", "failed", "released"].map(End));
    let round = prop::collection::vec((prop::sample::select(calls), 0..2_usize, 0..60_usize), 12);
    let mix = Mix {
        app: &app,
        tasks: RefCell::default(),
        leases: RefCell::default(),
    };
    let mut runner = TestRunner::deterministic();
    let mut rounds_full = 0;
    let mut rounds_keyed_out = 0;
    for number in 0.. {
        // The calls race, so the seed does not fix how soon the mix has met every case.
        let met = [
            rounds_full,
            rounds_keyed_out,
            database
                .count("fencepost.attempts where state = 'expired'")
                .await,
            database
                .count("fencepost.attempts where reason like '%replaced%'")
                .await,
        ];
        if number >= ROUNDS && !met.contains(&0) {
            break;
        }
        assert!(number < 15 * ROUNDS, "the mix misses a case: {met:?}");
        let calls = round.new_tree(&mut runner).unwrap().current();
        join_all(
            calls
                .iter()
                .map(|&(call, replica, pick)| mix.call(replicas[replica], call, pick)),
        )
        .await;
        let lapsed = "fencepost.attempts where leased and lease_expires_at < now()";
        eventually("lapsed leases end", async || {
            (database.count(lapsed).await == 0).then_some(())
        })
        .await;
        assert_eq!(
            database.count(DUPLICATED).await,
            0,
            "round {number}: {calls:?}"
        );

        mix.claim(replicas[number % 2], 100).await;
        if database.count("fencepost.attempts where leased").await == SLOTS {
            rounds_full += 1;
        } else {
            assert_eq!(
                database.count(STARTABLE).await,
                0,
                "round {number} left a slot unused: {calls:?}"
            );
            rounds_keyed_out += database
                .count("fencepost.tasks where state = 'ready'")
                .await
                .min(1);
        }
    }

    // Whatever was parked behind a key must come up in the end.
    while !mix.leases.borrow().is_empty() {
        mix.call(&app, End("succeeded"), 0).await;
        mix.claim(&other, 100).await;
    }
    assert_eq!(
        database
            .count("fencepost.tasks where finished_at is null")
            .await,
        0
    );
    assert_eq!(
        (
            database.number(MOST_AT_ONCE).await,
            database.count(KEYS_SHARED).await
        ),
        (SLOTS, 0)
    );
}
