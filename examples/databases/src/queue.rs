//! A job queue in a PostgreSQL table. A worker has a job for the length of a lease, by the server's clock.

use r2d2_postgres::PostgresConnectionManager;
use r2d2_postgres::postgres::{Config, NoTls};
use std::time::Duration;

/// A failure of the pool or of a query.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// How long a worker waits before it asks again.
const POLL: Duration = Duration::from_secs(1);

/// A job that a worker has leased.
#[derive(Debug, PartialEq, Eq)]
pub struct Job {
    /// What is to be done.
    pub name: String,
    /// How many leases it has had, this one included.
    pub attempt: i32,
}

/// The queue, through a pool of connections.
#[derive(Clone)]
pub struct Queue(r2d2::Pool<PostgresConnectionManager<NoTls>>);

impl Queue {
    /// Connects, and makes the table if there is none.
    pub fn open(config: Config) -> Result<Self, Error> {
        let manager = PostgresConnectionManager::new(config, NoTls);
        let pool = r2d2::Pool::builder().max_size(4).build(manager)?;
        pool.get()?.batch_execute(
            "create table if not exists jobs
             (name text primary key, attempt int default 0, free_at timestamptz default now())",
        )?;
        Ok(Self(pool))
    }

    /// Adds a job.
    pub fn push(&self, name: &str) -> Result<(), Error> {
        self.0.get()?.execute("insert into jobs values ($1)", &[&name])?;
        Ok(())
    }

    /// Waits for a job that nobody has a lease on, and leases it for 30 seconds.
    pub fn take(&self) -> Result<Job, Error> {
        const LEASE: &str = "update jobs set attempt = attempt + 1, free_at = now() + interval '30s'
            where name = (select name from jobs where free_at <= now() limit 1 for update skip locked)
            returning name, attempt";
        loop {
            if let Some(row) = self.0.get()?.query_opt(LEASE, &[])? {
                return Ok(Job { name: row.get(0), attempt: row.get(1) });
            }
            std::thread::sleep(POLL);
        }
    }

    /// Removes a job that is done. Returns false if its lease has gone to another worker.
    pub fn finish(&self, job: &Job) -> Result<bool, Error> {
        let query = "delete from jobs where name = $1 and attempt = $2";
        Ok(self.0.get()?.execute(query, &[&job.name, &job.attempt])? == 1)
    }
}
