//! One private Postgres for the whole run, and a database in it for each test.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use fencepost_localdb::{LocalPostgres, Options};
use sqlx::{AssertSqlSafe, Connection, PgConnection, raw_sql};
use tokio::runtime::Runtime;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use super::{eventually, fencepost, run};

/// Keeps the connections within Postgres's limit, however many cores run tests.
static TESTS_AT_ONCE: Semaphore = Semaphore::const_new(6);

/// A static is never dropped, so this waits for the test program's end, however that comes, and
/// cleans up.
const JANITOR: &str = r#"trap '' INT TERM; read _; pid_file="$1/data/postmaster.pid"
    kill -QUIT "$(head -n 1 "$pid_file")"; while [ -e "$pid_file" ]; do sleep 0.1; done; rm -rf "$1""#;

static POSTGRES: LazyLock<LocalPostgres> = LazyLock::new(|| {
    // Postgres outlives any one test's runtime, so it gets a runtime of its own.
    let starting = std::thread::spawn(|| {
        let directory = tempfile::tempdir_in(scratch()).unwrap().keep();
        let mut options = postgres_options(directory.clone());
        // No test crashes this Postgres, and on a slow disk its writes would take most of the run.
        options
            .settings
            .extend(["fsync=off", "full_page_writes=off"].map(String::from));
        let postgres = Box::leak(Box::new(Runtime::new().unwrap()))
            .block_on(LocalPostgres::start(options))
            .unwrap();
        let mut janitor = Command::new("sh");
        janitor
            .args(["-c", JANITOR, "sh"])
            .arg(directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        std::mem::forget(janitor.spawn().unwrap());
        postgres
    });
    starting.join().unwrap()
});

/// Picks a folder in memory, if there is plenty of room. Each new database costs a checkpoint, and
/// on a slow disk all tests then wait together.
fn scratch() -> PathBuf {
    let free = nix::sys::statvfs::statvfs("/dev/shm").map_or(0.0, |found| {
        found.blocks_available() as f64 * found.fragment_size() as f64
    });
    if free > 6e9 {
        "/dev/shm".into()
    } else {
        std::env::temp_dir()
    }
}

pub fn postgres_options(directory: PathBuf) -> Options {
    Options {
        directory,
        bin_directory: std::env::var_os("FENCEPOST_POSTGRES_BIN").map(Into::into),
        install_directory: concat!(env!("CARGO_TARGET_TMPDIR"), "/postgres").into(),
        // `until_blocked` looks for a routine's name, which can come late in a statement.
        settings: vec![
            "max_connections=400".into(),
            "track_activity_query_size=8192".into(),
        ],
    }
}

pub const STALL: &str = "select pg_advisory_xact_lock(7)";

/// Takes the lock of the tenant `default`.
pub const FLOW_LOCK: &str =
    "select pg_advisory_xact_lock(hashtext('fencepost flow'), hashtext(tenant_id::text))
    from fencepost.tenants where slug = 'default'";

pub struct Database {
    /// The URL that the server is given.
    pub url: String,
    pub name: String,
    _turn: SemaphorePermit<'static>,
}

/// Databases whose tests have ended. The next test drops one, before its pages have reached the
/// disk.
static SPENT: Mutex<Vec<String>> = Mutex::new(Vec::new());

impl Drop for Database {
    fn drop(&mut self) {
        SPENT.lock().unwrap().push(self.name.clone());
    }
}

impl Database {
    /// Returns the folder of the programs that this run's Postgres came from, for tests of the
    /// private Postgres.
    pub async fn bin_directory() -> String {
        let mut cluster = PgConnection::connect(&POSTGRES.url("postgres"))
            .await
            .unwrap();
        sqlx::query_scalar("select setting from pg_config where name = 'BINDIR'")
            .fetch_one(&mut cluster)
            .await
            .unwrap()
    }

    /// Creates an empty database whose URL names a superuser.
    pub async fn create() -> Self {
        Self::copy_of("template1").await
    }

    /// Creates one that already has the schema, since a copy is quicker than the migrations.
    pub async fn create_migrated() -> Self {
        static MIGRATED: OnceCell<()> = OnceCell::const_new();
        let migrate = async || {
            on_cluster("create database migrated").await;
            let url = POSTGRES.url("migrated");
            run(&mut fencepost(&["migrate", "--database-url", &url]))
                .await
                .ok();
        };
        MIGRATED.get_or_init(migrate).await;
        Self::copy_of("migrated").await
    }

    async fn copy_of(template: &str) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let turn = TESTS_AT_ONCE.acquire().await.unwrap();
        let name = format!("test_{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let spent = SPENT.lock().unwrap().pop();
        if let Some(spent) = spent {
            on_cluster(&format!("drop database if exists {spent} with (force)")).await;
        }
        on_cluster(&format!(
            "create database {name} template {template} strategy file_copy"
        ))
        .await;
        Self {
            url: POSTGRES.url(&name),
            name,
            _turn: turn,
        }
    }

    /// Creates a database whose URL names a mere owner, with these role attributes, as on a managed
    /// service.
    pub async fn create_for_owner(attributes: &str) -> Self {
        let mut database = Self::create().await;
        let name = &database.name;
        on_cluster(&format!(
            "create role {name} login {attributes}; alter database {name} owner to {name}"
        ))
        .await;
        database.url = database.url.replacen("fencepost@", &format!("{name}@"), 1);
        database
    }

    /// Connects as a superuser, who sees every row.
    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&POSTGRES.url(&self.name))
            .await
            .unwrap()
    }

    pub async fn execute(&self, sql: &str) {
        raw_sql(AssertSqlSafe(sql))
            .execute(&mut self.connect().await)
            .await
            .unwrap();
    }

    pub async fn count(&self, from_where: &str) -> i64 {
        self.number(&format!("select count(*) from {from_where}"))
            .await
    }

    pub async fn number(&self, sql: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(sql))
            .fetch_one(&mut self.connect().await)
            .await
            .unwrap()
    }

    /// Moves a column of times into the past, which is quicker and surer than waiting.
    pub async fn rewind(&self, table: &str, column: &str, interval: &str) {
        self.execute(&format!(
            "update fencepost.{table} set {column} = {column} - interval '{interval}'"
        ))
        .await;
    }

    /// Returns every row of every table, as text.
    pub async fn dump(&self) -> String {
        let sql = "select schema_to_xml('fencepost', false, false, '')::text";
        let mut connection = self.connect().await;
        raw_sql("set xmlbinary = hex")
            .execute(&mut connection)
            .await
            .unwrap();
        sqlx::query_scalar(sql)
            .fetch_one(&mut connection)
            .await
            .unwrap()
    }

    /// Begins a transaction that holds a lock until it is committed or dropped.
    pub async fn hold(&self, lock: &str) -> Held {
        let mut connection = self.connect().await;
        raw_sql(AssertSqlSafe(format!("begin; {lock}")))
            .execute(&mut connection)
            .await
            .unwrap();
        Held(connection)
    }

    /// Waits until a call to this routine is blocked on a lock.
    pub async fn until_blocked(&self, routine: &str) {
        let blocked = format!(
            "pg_stat_activity where datname = current_database() and wait_event_type = 'Lock' and query like '%.{routine}(%'"
        );
        eventually("the call is blocked", async || {
            (self.count(&blocked).await > 0).then_some(())
        })
        .await;
    }

    /// Makes writes to a table hang, as on a dead connection, whenever a transaction holds
    /// [`STALL`].
    pub async fn stall_writes_to(&self, table: &str) {
        self.execute(&format!(
            "create function public.stall() returns trigger language plpgsql as $$ begin
                while not pg_try_advisory_xact_lock_shared(7) loop perform pg_sleep(0.01); end loop;
                return new;
             end $$;
             create trigger stall before insert or update on fencepost.{table} for each row execute function public.stall()"
        ))
        .await;
    }

    pub async fn until_stalled(&self) {
        let stalled =
            "pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
        eventually("a write stalls", async || {
            (self.count(stalled).await > 0).then_some(())
        })
        .await;
    }

    /// Refuses new connections and ends the open ones, or lets them in again.
    pub async fn set_reachable(&self, reachable: bool) {
        let name = &self.name;
        on_cluster(&format!(
            "alter database {name} allow_connections {reachable}"
        ))
        .await;
        if !reachable {
            on_cluster(&format!(
                "select pg_terminate_backend(pid) from pg_stat_activity where datname = '{name}'"
            ))
            .await;
        }
    }
}

pub struct Held(PgConnection);

impl Held {
    pub async fn commit_with(mut self, sql: &str) {
        raw_sql(AssertSqlSafe(format!("{sql}; commit")))
            .execute(&mut self.0)
            .await
            .unwrap();
    }
}

async fn on_cluster(sql: &str) {
    let mut cluster = PgConnection::connect(&POSTGRES.url("postgres"))
        .await
        .unwrap();
    raw_sql(AssertSqlSafe(sql))
        .execute(&mut cluster)
        .await
        .unwrap();
}
