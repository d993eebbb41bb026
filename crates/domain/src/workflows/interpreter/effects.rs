//! What the interpreter asks for, and what it is told.

use chrono::{DateTime, Utc};
use fencepost_wire::{
    Actor, Approval, ApprovalId, Drift, Json, RunId, RunState, StepKind, StepState, TaskId,
    TaskState,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::workflows::{Graph, Node, RunProgress, StepError, StepItem, StepProgress, Wait};

/// Something for the engine to do. Effects are applied in order, in the run's transaction.
///
/// An effect that names an [`Event`] is a question. It is the last of its batch, and the
/// interpreter goes on once it has that event.
pub enum Effect<'g> {
    /// Asks whether the run's concurrency key is free, for [`Event::KeyChecked`].
    CheckKey,
    /// Asks what has happened to the items in flight, for [`Event::Endings`].
    ReadEndings(InFlight),
    /// Takes the oldest payload with this name, for [`Event::Received`]. A callback leaves a trace,
    /// so that its address cannot be used twice.
    TakeFromInbox {
        node: &'g Node,
        name: String,
    },
    /// Evaluates the step's `when` and stores its list, for [`Event::StepBegan`].
    BeginStep(&'g Node),
    /// Lists the items from `first` on that have no output, for [`Event::ItemsListed`].
    ListItems {
        node: &'g Node,
        first: u32,
        limit: u32,
    },
    /// Renders and starts these items, for [`Event::ItemsStarted`].
    StartItems {
        node: &'g Node,
        items: Vec<StepItem>,
    },
    /// Evaluates the step's `repeat_until`, for [`Event::RepeatChecked`].
    CheckRepeat(&'g Node),
    /// Renders the run's output, for [`Event::OutputRendered`].
    RenderOutput,
    Do(Change<'g>),
}

/// An effect that needs no answer.
pub enum Change<'g> {
    SaveItemOutputs {
        node: &'g Node,
        outputs: Vec<(u32, Json)>,
    },
    SaveStepOutput {
        node: &'g Node,
        output: StepOutput,
    },
    /// Forgets the step's list and outputs.
    ClearStep(&'g Node),
    /// Clears the step too, but keeps what the next round sees of it as `previous`.
    KeepRound {
        node: &'g Node,
        progress: Box<StepProgress>,
    },
    /// Cancels the tasks and child runs that are waited for, and voids the approvals.
    Stop {
        waits: Vec<Wait>,
        reason: String,
        drift: Vec<Drift>,
    },
    VoidApproval {
        id: ApprovalId,
        reason: String,
        drift: Vec<Drift>,
    },
    /// Cancels the tasks that finished steps delegated and left behind.
    CancelDelegated {
        reason: String,
    },
    Announce(Announcement<'g>),
}

pub enum StepOutput {
    Value(Option<Json>),
    /// The step's output is the list of its items' outputs.
    Items,
}

/// A change that goes in the event log.
pub enum Announcement<'g> {
    RunStarted,
    RunRetried {
        from: Option<String>,
    },
    RunEnded(RunState),
    StepEnded {
        node: &'g Node,
        state: StepState,
        output_bytes: usize,
    },
    StepRepeated(&'g Node),
    StepUncertain(&'g Node),
}

/// What the run is waiting for.
#[derive(Default)]
pub struct InFlight {
    pub tasks: Vec<TaskId>,
    /// These tasks may be stopped next. A worker takes no lock of the run's, so they are locked
    /// before the read, and cannot end unseen after it.
    pub tasks_to_lock: Vec<TaskId>,
    pub runs: Vec<RunId>,
    /// These runs may be stopped next, and are locked for the same reason.
    pub runs_to_lock: Vec<RunId>,
    pub approvals: Vec<ApprovalId>,
    /// These approvals have run out, and are to be expired if they are still pending.
    pub overdue_approvals: Vec<ApprovalId>,
    pub uses_inbox: bool,
}

/// The answer to an [`Effect`].
pub enum Event {
    KeyChecked {
        is_free: bool,
    },
    Endings(Endings),
    Received {
        name: String,
        payload: Option<Json>,
    },
    StepBegan(Beginning),
    ItemsListed(Vec<u32>),
    /// Has one entry for each item that was asked for, in order.
    ItemsStarted(Vec<Start>),
    RepeatChecked(Result<bool, String>),
    OutputRendered(Result<(), String>),
}

#[derive(Default)]
pub struct Endings {
    /// Holds up to [`MAX_ENDINGS`](super::MAX_ENDINGS) finished tasks, and all uncertain ones.
    pub tasks: Vec<Ending<TaskId, TaskState>>,
    /// Holds finished child runs, up to the same limit.
    pub runs: Vec<Ending<RunId, RunState>>,
    /// Holds the approvals that are no longer pending.
    pub approvals: Vec<Approval>,
    /// Holds the name of each payload in the run's inbox.
    pub inbox: Vec<String>,
}

/// How a step's task or child run has ended.
pub struct Ending<Id, State> {
    pub id: Id,
    pub state: State,
    pub reason: Option<String>,
    pub output: Option<Json>,
    /// The lease of the task's last attempt expired.
    pub is_lost: bool,
}

pub enum Beginning {
    /// The step's `when` is false.
    Skipped,
    /// The step has no `for_each`, or has its list from before a retry.
    Ready,
    /// The step's list has been stored, and has this many items.
    Listed(u32),
    Failed(String),
}

pub enum Start {
    Waiting(Wait),
    Ended(Result<Json, StepError>),
    /// Nothing was started, and the item is to be tried again at this time.
    Postponed(DateTime<Utc>),
}

/// An order that waits in a run's row, so that one transaction need not change a whole tree of
/// runs.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunOrder {
    Cancel {
        /// Whoever cancels the run. It is `None` if another run is the cause.
        by: Option<Actor>,
        reason: Option<String>,
        drift: Vec<Drift>,
    },
    Retry {
        from: Option<String>,
    },
}

/// The outcome of an `http`, `mcp` or `a2a` call, as it waits in the run's inbox.
#[derive(Default, Serialize, Deserialize)]
pub struct CallOutcome {
    pub failure: Option<String>,
    /// Another try would fail in the same way.
    pub is_final: bool,
    pub output: Option<Json>,
    /// The id of an outside agent's task that has not ended.
    pub working: Option<String>,
    /// The outside agent's task was seen to fail.
    pub has_failed_there: bool,
    /// The outside agent's task was seen to be cancelled.
    #[serde(default)]
    pub is_cancelled_there: bool,
    /// The call may have arrived, and no answer came.
    #[serde(default)]
    pub is_unknown: bool,
}

impl CallOutcome {
    pub fn failed(reason: impl ToString) -> Self {
        Self {
            failure: Some(reason.to_string()),
            ..Self::default()
        }
    }

    pub fn failed_for_good(reason: impl ToString) -> Self {
        Self {
            is_final: true,
            ..Self::failed(reason)
        }
    }
}

/// Names a call's outcome in the inbox. No signal's name starts with `~`.
pub fn call_inbox_name(call: Uuid) -> String {
    format!("~call {call}")
}

/// Names the payload that a `signal` or a `callback` step waits for.
pub fn step_inbox_name(node: &Node, progress: &StepProgress) -> String {
    match node.signal() {
        Some(signal) => signal.into(),
        None => format!("~callback {} {}", node.id, progress.cycle),
    }
}

/// Returns a key that stays the same across an item's tries, so that a worker or a service can
/// recognize a repeat.
pub fn effect_key(run: RunId, node: &Node, progress: &StepProgress, index: u32) -> String {
    format!("{run}.{}.{}.{index}", node.id, progress.cycle + 1)
}

/// Lists the effect keys of the items that still wait for an outside agent. It is `None` for a
/// workflow without `a2a` steps.
pub fn awaited_remote_work(
    run: RunId,
    graph: &Graph,
    progress: &RunProgress,
) -> Option<Vec<String>> {
    let mut nodes = graph
        .nodes
        .iter()
        .filter(|node| node.kind == StepKind::A2a)
        .peekable();
    nodes.peek()?;
    let open = nodes
        .map(|node| (node, progress.of(node)))
        .filter(|(_, step)| !step.state.is_finished());
    Some(
        open.flat_map(|(node, step)| {
            step.items
                .iter()
                .map(move |item| effect_key(run, node, step, item.index))
        })
        .collect(),
    )
}
