//! The bounds on what a caller may send. `docs/reference/limits.md` lists them.

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

pub const BODY_BYTES: usize = 2 * MIB;
pub const BATCH_BODY_BYTES: usize = 16 * MIB;
pub const WEBHOOK_BODY_BYTES: usize = 25 * MIB;
/// Limits an `input` or a `result`.
pub const PAYLOAD_BYTES: usize = MIB;
pub const INSTRUCTION_BYTES: usize = 256 * KIB;
/// Limits `progress` and `observed`, which are small because lists carry them.
pub const REPORT_BYTES: usize = 32 * KIB;
/// A claim stops adding leases once their inputs and instructions reach this.
pub const CLAIM_BYTES: usize = 8 * MIB;

/// Limits one attempt's log.
pub const LOG_BYTES: usize = 16 * MIB;
/// Each log entry counts for this much besides its content, which bounds the number of entries.
pub const LOG_ENTRY_OVERHEAD_BYTES: usize = 128;
pub const ARTIFACT_BYTES: usize = 64 * MIB;
/// An attempt may upload this many artifacts, and a task may be given as many.
pub const ARTIFACTS: usize = 32;
pub const CHECKPOINTS: usize = 1_000;
/// Limits a task's checkpoints together, since one reply has them all.
pub const CHECKPOINTS_BYTES: usize = 8 * MIB;
pub const CONVERSATION_BYTES: usize = 8 * MIB;
pub const GOAL_CHARS: usize = 4_000;
pub const GOAL_ROUNDS: u32 = 100;
/// One workflow's steps may call this many tools that they pin by themselves.
pub const TOOL_PINS: usize = 1_000;
/// One A2A task may have this many push notification configs.
pub const PUSH_CONFIGS: usize = 10;
pub const RUNNERS: usize = 10_000;
pub const INVENTORY_BYTES: usize = 512 * KIB;

/// Limits all of a skill's files together.
pub const SKILL_BYTES: usize = 8 * MIB;
pub const SKILL_FILES: usize = 500;
pub const SKILLS: usize = 1_000;
pub const SKILL_VERSIONS: usize = 1_000;
/// One task may use this many skills, directly or through other skills.
pub const SKILL_TREE: usize = 32;
/// Limits a JSON Schema, and a skill's manifest and frontmatter.
pub const SCHEMA_BYTES: usize = 64 * KIB;
/// A task that has this many approvals can ask no more.
pub const QUESTIONS: usize = 1_000;
pub const STEERING_MESSAGES: usize = 100;
pub const STEERING_CHARS: usize = 16_000;

pub const WORKFLOWS: usize = 1_000;
pub const WORKFLOW_BYTES: usize = 256 * KIB;
pub const STEPS: usize = 200;
pub const FOR_EACH_ITEMS: usize = 100_000;
/// Limits the list that a `for_each` takes, and the list that it gives.
pub const FOR_EACH_BYTES: usize = 8 * MIB;
/// This many signals may wait in one run for their steps.
pub const SIGNALS: usize = 1_000;
/// Limits the depth of runs within runs, and of tasks that tasks delegated.
pub const NESTING: u32 = 5;
/// One task may lead to this many others by delegation.
pub const DESCENDANTS: usize = 1_000;
pub const MEMORY_BYTES: usize = 64 * KIB;
/// A tenant's memory may have this many keys, and so may each agent's.
pub const MEMORY_KEYS: usize = 10_000;

pub const TITLE_CHARS: usize = 200;
pub const DESCRIPTION_CHARS: usize = 2_000;
/// A decision's note has room for a review's comments on many lines.
pub const NOTE_CHARS: usize = 32_000;
pub const REASON_CHARS: usize = 4_000;
/// Limits subjects, references, label values and keys of every kind.
pub const KEY_CHARS: usize = 255;
pub const LABEL_NAME_CHARS: usize = 63;
pub const LABELS: usize = 32;
pub const JSON_DEPTH: usize = 128;

pub const BATCH_ITEMS: usize = 1_000;
pub const BULK_IDS: usize = 100;
pub const WAIT_SECONDS: u32 = 60;
pub const PAGE_DEFAULT: u32 = 50;
pub const PAGE_MAX: u32 = 200;
/// A page ends with the item that takes it past this.
pub const PAGE_BYTES: usize = MIB;

pub const BUDGETS: usize = 4;
/// Limits each figure in an attempt's `usage`. The server refuses a report with a larger one.
pub const USAGE_FIGURE: u64 = 10_u64.pow(12);
pub const SUBMITTERS: usize = 200;

pub const HOOK_ROUTES: usize = 100;
pub const HOOK_SECRETS: usize = 8;

pub const ISSUERS: usize = 50;
pub const ISSUER_RULES: usize = 200;
/// Limits one issuer's settings, since every one of its callers has to wait for them.
pub const ISSUER_BYTES: usize = 64 * KIB;
pub const SUBSCRIPTIONS: usize = 50;
pub const SCHEDULES: usize = 1_000;
pub const SECRET_BYTES: usize = 16 * KIB;
pub const SECRET_HOSTS: usize = 50;

/// Formats a byte count as the docs write it, such as `2 MiB`.
pub fn describe(bytes: usize) -> String {
    match bytes {
        n if n >= MIB && n.is_multiple_of(MIB) => format!("{} MiB", n / MIB),
        n if n >= KIB && n.is_multiple_of(KIB) => format!("{} KiB", n / KIB),
        n => format!("{n} bytes"),
    }
}
