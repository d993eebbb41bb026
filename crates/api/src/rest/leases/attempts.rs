//! The routes for claiming tasks, and for renewing and ending attempts.

use fencepost_engine::Caller;
use fencepost_engine::permission::{Report, Work};
use fencepost_wire::{
    AnnouncePush, AnnouncedPush, AttemptId, Claim, Claimed, Complete, CompleteAndClaim, Ended,
    Heartbeat, Lease, Name, NoFields, Release, Renewed, TaskId,
};
use utoipa_axum::routes;

use crate::http::body::Body;
use crate::http::extract::{Auth, Key, Target};
use crate::http::reply::{self, Reply};
use crate::http::requests;
use crate::rest::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(announce_push))
        .routes(routes!(claim_task))
        .routes(routes!(start_task))
        .routes(routes!(heartbeat))
        .routes(routes!(complete_task))
        .routes(routes!(complete_and_claim))
        .routes(routes!(release_task))
        .routes(routes!(abandon_attempt))
        .routes(routes!(take_over_attempt))
}

/// Claim an agent's next tasks
///
/// The highest priority goes first, then fairness keys in turn, then the oldest. It returns fewer leases rather than a huge reply.
#[utoipa::path(post, path = "/api/v1/agents/{name}/claim", tag = "work", security(("bearer" = ["tasks:work"])),
    params(("name" = Name, Path)), request_body = Option<Claim>,
    responses((status = 200, description = "The leases, perhaps none.", body = Claimed)))]
async fn claim_task(
    Auth(engine, caller): Auth<Work>,
    Target(agent): Target<Name>,
    Key(key): Key,
    Body(request): Body<Claim>,
) -> Reply {
    reply::ok(engine.claims.claim(&caller, &agent, request, key).await?)
}

/// Start exactly this task
///
/// It skips what is left of a backoff, and the turns of fairness keys. Whatever else is in `blocked_by` refuses it.
#[utoipa::path(post, path = "/api/v1/tasks/{id}/attempts", tag = "work", security(("bearer" = ["tasks:work"])),
    params(("id" = TaskId, Path)), request_body = Option<NoFields>, responses(
    (status = 201, description = "The lease.", body = Lease),
    (status = 409, description = "The task cannot start now."),
))]
async fn start_task(
    Auth(engine, caller): Auth<Work>,
    Target(id): Target<TaskId>,
    Key(key): Key,
    _: Body<NoFields>,
) -> Reply {
    reply::created(engine.claims.start_task(&caller, id, key).await?)
}

/// Renew a lease
#[utoipa::path(post, path = "/api/v1/attempts/{id}/heartbeat", tag = "work", security(("bearer" = ["tasks:work"])),
    params(("id" = AttemptId, Path)), request_body = Heartbeat, responses(
    (status = 200, description = "The attempt.", body = Renewed),
    (status = 409, description = "The fence no longer holds, or a budget is spent. Stop the work."),
))]
async fn heartbeat(
    Auth(engine, caller): Auth<Report>,
    Target(id): Target<AttemptId>,
    Key(key): Key,
    Body(request): Body<Heartbeat>,
) -> Reply {
    reply::ok(engine.attempts.heartbeat(&caller, id, request, key).await?)
}

/// Report an attempt's outcome
///
/// The same completion sent again is a replay, with or without a key.
#[utoipa::path(post, path = "/api/v1/attempts/{id}/complete", tag = "work", security(("bearer" = ["tasks:work"])),
    params(("id" = AttemptId, Path)), request_body = Complete, responses(
    (status = 200, description = "The attempt and its task.", body = Ended),
    (status = 409, description = "The fence no longer holds."),
))]
async fn complete_task(
    Auth(engine, caller): Auth<Report>,
    Target(id): Target<AttemptId>,
    Key(key): Key,
    Body(request): Body<Complete>,
) -> Reply {
    reply::ok(engine.attempts.complete(&caller, id, request, key).await?)
}

/// Report an outcome, and claim the agent's next tasks
///
/// The outcome is committed first, whatever becomes of the claim. If the outcome is refused, nothing is claimed.
#[utoipa::path(post, path = "/api/v1/attempts/{id}/complete-and-claim", tag = "work", security(("bearer" = ["tasks:work"])),
    params(("id" = AttemptId, Path)), request_body = CompleteAndClaim, responses(
    (status = 200, description = "The outcome is recorded. These are the next leases, perhaps none.", body = Claimed),
    (status = 409, description = "The fence no longer holds."),
))]
async fn complete_and_claim(
    Auth(engine, caller): Auth<Report>,
    Target(id): Target<AttemptId>,
    Key(key): Key,
    Body(CompleteAndClaim { complete, claim }): Body<CompleteAndClaim>,
) -> Reply {
    let agent = engine
        .claims
        .complete_before(&caller, id, complete, &claim, &key)
        .await?;
    requests::hold_memory(None);
    // Only the claim counts against the request rate, so a 429 loses no outcome.
    let caller = engine.auth.permit::<Work>(Caller::clone(&caller)).await?;
    reply::ok(engine.claims.claim(&caller, &agent, claim, key).await?)
}

/// Give a task back
///
/// It does not use up an attempt. After a cancellation, it frees the slot that the attempt still holds.
#[utoipa::path(post, path = "/api/v1/attempts/{id}/release", tag = "work", security(("bearer" = ["tasks:work"])),
    params(("id" = AttemptId, Path)), request_body = Release, responses(
    (status = 200, description = "The attempt and its task.", body = Ended),
    (status = 409, description = "The fence no longer holds."),
))]
async fn release_task(
    Auth(engine, caller): Auth<Report>,
    Target(id): Target<AttemptId>,
    Key(key): Key,
    Body(request): Body<Release>,
) -> Reply {
    reply::ok(engine.attempts.release(&caller, id, request, key).await?)
}

/// Give up an attempt midway
///
/// The lease ends at once, as if it had run out, and the agent's `on_expiry` decides what follows.
#[utoipa::path(post, path = "/api/v1/attempts/{id}/abandon", tag = "work", security(("bearer" = ["tasks:work"])),
    params(("id" = AttemptId, Path)), request_body = Release, responses(
    (status = 200, description = "The attempt and its task.", body = Ended),
    (status = 409, description = "The fence no longer holds."),
))]
async fn abandon_attempt(
    Auth(engine, caller): Auth<Report>,
    Target(id): Target<AttemptId>,
    Key(key): Key,
    Body(request): Body<Release>,
) -> Reply {
    reply::ok(engine.attempts.abandon(&caller, id, request, key).await?)
}

/// Take over a live attempt
///
/// Gives a new fence and voids the old one. For the caller that claimed the attempt, or `admin`.
#[utoipa::path(post, path = "/api/v1/attempts/{id}/takeover", tag = "work", security(("bearer" = ["tasks:work"])),
    params(("id" = AttemptId, Path)), request_body = Option<NoFields>, responses(
    (status = 200, description = "The lease, under the next generation.", body = Lease),
    (status = 409, description = "The attempt is no longer live."),
))]
async fn take_over_attempt(
    Auth(engine, caller): Auth<Work>,
    Target(id): Target<AttemptId>,
    Key(key): Key,
    _: Body<NoFields>,
) -> Reply {
    reply::ok(engine.claims.take_over(&caller, id, key).await?)
}

/// Announce a push
///
/// A hook that follows pull requests then knows the commit as this task's, and no longer cancels the task or its run.
#[utoipa::path(post, path = "/api/v1/attempts/{id}/pushes", tag = "work", security(("bearer" = ["tasks:work"])),
    params(("id" = AttemptId, Path)), request_body = AnnouncePush, responses(
    (status = 200, description = "Go ahead.", body = AnnouncedPush),
    (status = 409, description = "The fence no longer holds."),
))]
async fn announce_push(
    Auth(engine, caller): Auth<Work>,
    Target(id): Target<AttemptId>,
    Key(key): Key,
    Body(request): Body<AnnouncePush>,
) -> Reply {
    reply::ok(engine.pushes.announce(&caller, id, request, key).await?)
}
