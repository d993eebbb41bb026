//! Implements `fencepost bench`, which measures a running server.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use fencepost_bench::{Counter, Percentiles, Report, Scenario, Settings};
use tokio::time::{Instant, sleep};

use crate::output::{Output, table};
use crate::remote::Remote;
use crate::{files, usage_error};

#[derive(clap::Args)]
#[command(
    after_help = "What it makes stays in the database, so use a server that you can throw away. \
    With an operator's token it makes tenants of its own; with an admin's it works in that tenant."
)]
pub struct Arguments {
    #[arg(long, value_enum, default_value = "lifecycles")]
    scenario: Kind,
    /// How long producers run. Workers then finish the rest
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = value_parser!(u32).range(1..=86_400))]
    seconds: u32,
    #[arg(long, default_value_t = 64, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    producers: u16,
    #[arg(long, default_value_t = 64, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    workers: u16,
    /// Tasks in each call. Above 1, it uses the batch routes
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u16).range(1..=1_000))]
    batch: u16,
    /// Spread the producers and workers over this many tenants
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    tenants: u16,
    /// Send an Idempotency-Key with every create
    #[arg(long)]
    idempotency_keys: bool,
    /// Claim in a call of its own, instead of with each completion
    #[arg(long)]
    separate_claims: bool,
    /// Leave the tasks that are already queued for the benchmark's agent, as a backlog
    #[arg(long)]
    keep_queued: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// Create, claim and complete tasks with a 1 KB input
    Lifecycles,
    /// Start and work runs of a workflow with three steps
    Runs,
    /// Post signed 10 KB webhooks
    Webhooks,
    /// Time a quiet tenant while another floods past its request rate
    Flood,
    /// Hold a long poll open for each worker
    IdlePolls,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments {
        scenario,
        seconds,
        producers,
        workers,
        batch,
        tenants,
        idempotency_keys,
        separate_claims,
        keep_queued,
        output,
        remote,
    } = arguments;
    if tenants > producers.min(workers) {
        return Err(usage_error(
            "each of the --tenants needs at least one of the --producers and one of the --workers",
        ));
    }
    let (scenario, counted) = match scenario {
        Kind::Lifecycles => (Scenario::Lifecycles, "tasks completed"),
        Kind::Runs => (Scenario::Runs, "steps completed"),
        Kind::Webhooks => (Scenario::Webhooks, "webhooks accepted"),
        Kind::Flood => (Scenario::Flood, "requests refused"),
        Kind::IdlePolls => (Scenario::IdlePolls, "long polls open"),
    };
    let settings = Settings {
        scenario,
        duration: Duration::from_secs(seconds.into()),
        producers: producers.into(),
        workers: workers.into(),
        batch: batch.into(),
        tenants: tenants.into(),
        idempotency_keys,
        separate_claims,
        keep_queued,
    };
    files::allow_many_open();
    let client = remote.operator()?;
    let progress = Counter::default();
    // The load uses few threads, to leave most cores to a server on the same machine and to waste
    // no time on waking idle threads.
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()?;
    let counter = progress.clone();
    let running =
        runtime.spawn(async move { fencepost_bench::run(&client, settings, counter).await });
    let report = tokio::select! {
        report = running => report,
        never = show(&progress, counted) => match never {},
    };
    runtime.shutdown_background();
    output.one(&report??, describe);
    Ok(())
}

async fn show(progress: &Counter, counted: &str) -> std::convert::Infallible {
    let started = Instant::now();
    let on_terminal = std::io::stderr().is_terminal();
    loop {
        sleep(Duration::from_secs(if on_terminal { 1 } else { 5 })).await;
        eprintln!(
            "{:>4} s  {} {counted}",
            started.elapsed().as_secs(),
            progress.get()
        );
    }
}

fn describe(report: &Report) -> String {
    let latency = |Percentiles { p50, p99 }: &Percentiles| format!("p50 {p50} ms, p99 {p99} ms");
    let rows = match report {
        Report::Lifecycles {
            lifecycles_per_second,
            lifecycles,
            seconds,
            start_latency_ms,
        } => vec![
            (
                "lifecycles",
                format!(
                    "{lifecycles_per_second} a second ({lifecycles} in {seconds} s, confirmed as stored)"
                ),
            ),
            ("idle start", latency(start_latency_ms)),
        ],
        Report::Runs {
            steps_per_second,
            runs,
            seconds,
        } => vec![(
            "steps",
            format!(
                "{steps_per_second} a second ({runs} runs in {seconds} s, confirmed as stored)"
            ),
        )],
        Report::Webhooks {
            webhooks_per_second,
            webhooks,
            seconds,
        } => {
            vec![(
                "webhooks",
                format!(
                    "{webhooks_per_second} a second ({webhooks} in {seconds} s, confirmed as stored)"
                ),
            )]
        }
        Report::Flood {
            idle_latency_ms,
            flooded_latency_ms,
            flood_accepted,
            flood_refused,
        } => vec![
            ("quiet tenant, alone", latency(idle_latency_ms)),
            ("during the flood", latency(flooded_latency_ms)),
            (
                "the flood",
                format!("{flood_accepted} accepted, {flood_refused} refused"),
            ),
        ],
        Report::IdlePolls {
            idle_polls,
            start_latency_ms,
        } => {
            vec![
                ("long polls", idle_polls.to_string()),
                ("idle start", latency(start_latency_ms)),
            ]
        }
    };
    table(rows.into_iter().map(|(name, value)| [name.into(), value]))
}
