//! Advances several runs in step, so that they share their reads, the making of their tasks and
//! their writes.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use fencepost_domain::workflows::interpreter::{
    Event, Interpreter, RunOrder, RunStatus, awaited_remote_work,
};
use fencepost_domain::workflows::{Graph, RunProgress, Wait};
use fencepost_store as store;
use fencepost_store::workflows::{ChangedRun, LoadedRun, RunRecord, StepValue, StoredRun};
use fencepost_wire::{Result, StepKind, TaskId};
use tracing::Instrument;

use super::start_items::Launched;
use super::{Advance, Held};
use crate::workflows::session::RunSession;

/// Once the runs under way hold this much, they are finished before another is begun.
pub(super) const MAX_HELD_BYTES: usize = 4 << 20;
/// A run with more tasks in flight reads their endings by itself, a part at a time.
const MAX_TASKS_READ_AHEAD: usize = 10;

/// Returns whether a run can be advanced while others of its batch are unsaved. A run with a key, a
/// repeat or child runs reads other runs or gives them orders.
pub fn can_share_a_batch(run: &LoadedRun, graph: &Graph) -> bool {
    run.stored.record.run.concurrency.is_none()
        && graph.spec.repeat.is_none()
        && graph
            .nodes
            .iter()
            .all(|node| node.kind != StepKind::Workflow)
}

/// Advances and saves runs that the session has taken.
pub async fn advance_together(
    session: &mut RunSession<'_>,
    runs: Vec<(LoadedRun, Arc<Graph>)>,
) -> Result<()> {
    let (runs, graphs): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    let runs = runs.into_iter().zip(&graphs);
    let mut to_go = VecDeque::from_iter(runs.map(|(run, graph)| UnderWay::new(run, graph)));
    if to_go.len() > 1 {
        read_endings_ahead(session, to_go.make_contiguous()).await?;
        read_outputs_ahead(session, to_go.make_contiguous()).await?;
    }
    let mut done = Vec::new();
    while !to_go.is_empty() {
        let mut starting = Vec::new();
        let mut bytes = done
            .iter()
            .map(|run: &UnderWay| run.held.bytes)
            .sum::<usize>();
        while bytes <= MAX_HELD_BYTES
            && let Some(mut run) = to_go.pop_front()
        {
            let span = tracing::error_span!("run", run = %run.record.run.id);
            run.go_on(session).instrument(span).await?;
            bytes += run.held.bytes;
            match run.held.launched {
                Some(_) => starting.push(run),
                None => done.push(run),
            }
        }
        make_tasks(session, &mut starting).await?;
        for run in starting.into_iter().rev() {
            to_go.push_front(run);
        }
        if to_go.is_empty() || bytes > MAX_HELD_BYTES {
            save(session, std::mem::take(&mut done)).await?;
        }
    }
    Ok(())
}

struct UnderWay<'g> {
    graph: &'g Graph,
    record: RunRecord,
    now: DateTime<Utc>,
    status_before: RunStatus,
    progress_before: RunProgress,
    interpreter: Interpreter<'g>,
    /// The answer to the interpreter's last question.
    answer: Option<Event>,
    held: Held,
}

impl<'g> UnderWay<'g> {
    fn new(LoadedRun { stored, payloads }: LoadedRun, graph: &'g Graph) -> Self {
        let StoredRun {
            mut record,
            progress,
            order,
            now,
        } = stored;
        match (&order, record.run.state.is_finished()) {
            (Some(RunOrder::Cancel { by, .. }), false) => record.cancelled_by.clone_from(by),
            (Some(RunOrder::Retry { .. }), true) => record.cancelled_by = None,
            _ => {}
        }
        let mut held = Held::default();
        if let Some(payloads) = payloads {
            held.keep_input(&payloads.input);
        }
        let status = status_of(&record);
        Self {
            interpreter: Interpreter::new(graph, status.clone(), progress.clone(), order, now),
            graph,
            record,
            now,
            status_before: status,
            progress_before: progress,
            answer: None,
            held,
        }
    }

    /// Applies effects until none is left, or until the run waits for its tasks to be made.
    async fn go_on(&mut self, session: &mut RunSession<'_>) -> Result<()> {
        let mut advance = Advance {
            session,
            graph: self.graph,
            record: &mut self.record,
            now: self.now,
            held: &mut self.held,
        };
        while advance.held.launched.is_none() {
            let effects = self.interpreter.advance(self.answer.take());
            set_status(advance.record, self.interpreter.status());
            if effects.is_empty() {
                break;
            }
            for effect in effects {
                self.answer = advance.apply(effect, self.interpreter.progress()).await?;
            }
        }
        Ok(())
    }

    fn tasks_in_flight(&self) -> Vec<TaskId> {
        let items = self.interpreter.progress().items();
        Vec::from_iter(items.filter_map(|item| match item.wait {
            Wait::Task { id, .. } => Some(id),
            _ => None,
        }))
    }

    /// Lists the finished steps whose outputs a template that is still to come may read.
    fn steps_to_read(&self) -> BTreeSet<&'g str> {
        let graph = self.graph;
        let progress = self.interpreter.progress();
        let unfinished = graph
            .nodes
            .iter()
            .filter(|node| !progress.of(node).state.is_finished());
        let reads =
            unfinished.flat_map(|node| [&node.start_reads, &node.item_reads, &node.end_reads]);
        let read = reads
            .chain([&graph.output_reads])
            .flat_map(|reads| &reads.steps);
        let mut steps = BTreeSet::from_iter(read.map(String::as_str));
        steps.retain(|step| {
            graph
                .node(step)
                .is_some_and(|node| progress.of(node).state.is_finished())
        });
        steps
    }
}

async fn read_endings_ahead(session: &mut RunSession<'_>, runs: &mut [UnderWay<'_>]) -> Result<()> {
    let mut in_flight = Vec::from_iter(runs.iter_mut().map(|run| (run.tasks_in_flight(), run)));
    in_flight.retain(|(tasks, _)| (1..=MAX_TASKS_READ_AHEAD).contains(&tasks.len()));
    let ids = Vec::from_iter(in_flight.iter().flat_map(|(tasks, _)| tasks).copied());
    if ids.is_empty() {
        return Ok(());
    }
    let mut endings =
        HashMap::<_, _>::from_iter(store::workflows::small_task_endings(session.tx, &ids).await?);
    for (tasks, run) in in_flight {
        run.held.endings = tasks.iter().filter_map(|id| endings.remove(id)).collect();
    }
    Ok(())
}

async fn read_outputs_ahead(session: &mut RunSession<'_>, runs: &mut [UnderWay<'_>]) -> Result<()> {
    let mut wanted = Vec::new();
    for run in runs.iter() {
        wanted.extend(
            run.steps_to_read()
                .into_iter()
                .map(|step| (run.record.run.id, step)),
        );
    }
    if wanted.is_empty() {
        return Ok(());
    }
    for StepValue {
        run_id,
        step,
        value,
    } in store::workflows::small_step_outputs(session.tx, &wanted).await?
    {
        let run = runs.iter_mut().find(|run| run.record.run.id == run_id);
        if let Some((run, output)) = run.zip(value) {
            run.held.keep_output(&step, &output);
        }
    }
    Ok(())
}

/// Makes the tasks of the items that these runs are starting, and gives each run its answer.
async fn make_tasks(session: &mut RunSession<'_>, runs: &mut [UnderWay<'_>]) -> Result<()> {
    let launched = runs
        .iter()
        .flat_map(|run| run.held.launched.iter().flatten());
    let tasks = Vec::from_iter(launched.filter_map(Launched::task));
    let mut results = Vec::new();
    if !tasks.is_empty() {
        results = store::tasks::create(session.tx, &tasks).await?;
    }
    for agent in BTreeSet::from_iter(tasks.iter().map(|task| task.fields.agent.as_ref())) {
        session.tx.wake_workers(agent);
    }
    let mut results = results.into_iter();
    for run in runs {
        let launched = run.held.launched.take().unwrap_or_default();
        let mut advance = Advance {
            session,
            graph: run.graph,
            record: &mut run.record,
            now: run.now,
            held: &mut run.held,
        };
        run.answer = Some(Event::ItemsStarted(
            advance.starts_of(launched, &mut results).await?,
        ));
    }
    Ok(())
}

async fn save(session: &mut RunSession<'_>, mut runs: Vec<UnderWay<'_>>) -> Result<()> {
    let mut outputs = Vec::new();
    for one in &mut runs {
        let progress = one.interpreter.progress();
        let run = &mut one.record.run;
        let has_changed = run.state != one.status_before.state
            || one.record.revision != one.status_before.revision
            || *progress != one.progress_before;
        if has_changed || run.version == 0 {
            run.version += 1;
            run.updated_at = one.now;
        }
        if let Some(awaited) = awaited_remote_work(run.id, one.graph, progress) {
            store::workflows::abandon_remote_tasks(session.tx, run.id, &awaited).await?;
        }
        if one.interpreter.next_timer().is_some_and(|at| at <= one.now) {
            session.tx.wake_run(run.id);
        }
        outputs.append(&mut one.held.unsaved_outputs);
    }
    store::workflows::set_step_outputs(session.tx, &outputs).await?;
    let changed = Vec::from_iter(runs.iter().map(|run| ChangedRun {
        record: &run.record,
        progress: run.interpreter.progress(),
        order: None,
        output: run.held.output.as_ref(),
        timer: run.interpreter.next_timer(),
    }));
    if !changed.is_empty() {
        store::workflows::save_runs(session.tx, &changed).await?;
    }
    Ok(())
}

fn status_of(record: &RunRecord) -> RunStatus {
    let run = &record.run;
    RunStatus {
        state: run.state,
        reason: run.reason.clone(),
        revision: record.revision,
        has_concurrency_key: run.concurrency.is_some(),
        run_at: run.run_at,
        timeout_seconds: record.timeout_seconds,
        timeout_at: run.timeout_at,
        finished_at: run.finished_at,
    }
}

fn set_status(record: &mut RunRecord, status: &RunStatus) {
    record.revision = status.revision;
    record.run.state = status.state;
    record.run.reason = status.reason.clone();
    record.run.timeout_at = status.timeout_at;
    record.run.finished_at = status.finished_at;
}
