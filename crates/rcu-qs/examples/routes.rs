//! A tokio server on loopback whose routing table is reloaded while clients query it.
//!
//! A client sends a path and gets a backend. Every entry of a table carries that table's version,
//! so the clients can check that they never see a torn or an older one.

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rcu_qs::Rcu;
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const ROUTES: usize = 1000;

/// Prints the request rate, the reloads, and how many tables were alive at once.
#[derive(Parser)]
struct Arguments {
    /// How long to run.
    #[arg(long, default_value_t = 3)]
    seconds: u16,
    /// Connections, each with one request in flight.
    #[arg(long, default_value_t = 16)]
    clients: u16,
}

struct Table {
    version: u64,
    backends: HashMap<String, String>,
    /// Its reference count is the number of live tables, plus one.
    census: Arc<()>,
}

impl Table {
    fn new(version: u64, census: Arc<()>) -> Self {
        let route = |n| (format!("/service/{n}"), format!("backend-{n} {version}"));
        Self {
            version,
            backends: (0..ROUTES).map(route).collect(),
            census,
        }
    }
}

async fn serve(mut socket: TcpStream, table: Arc<Rcu<Table>>) -> Result<()> {
    let (requests, mut replies) = socket.split();
    let mut paths = BufReader::new(requests).lines();
    while let Some(path) = paths.next_line().await? {
        // The guard is gone before the `.await`. To keep the table across one, use `snapshot`.
        let reply = {
            let table = table.read();
            let backend = table.backends.get(&path).map_or("none 0", String::as_str);
            format!("{backend} {}\n", table.version)
        };
        replies.write_all(reply.as_bytes()).await?;
    }
    Ok(())
}

/// Returns how many replies it checked.
async fn query(server: SocketAddr, until: Instant) -> Result<usize> {
    let mut socket = TcpStream::connect(server).await?;
    let (replies, mut requests) = socket.split();
    let (mut replies, mut newest, mut count) = (BufReader::new(replies).lines(), 0, 0);
    while Instant::now() < until {
        let n = count % ROUTES;
        requests
            .write_all(format!("/service/{n}\n").as_bytes())
            .await?;
        let reply = replies.next_line().await?.context("the server hung up")?;
        let version: u64 = reply.rsplit(' ').next().unwrap_or_default().parse()?;
        ensure!(
            reply == format!("backend-{n} {version} {version}"),
            "a torn table: {reply}"
        );
        ensure!(
            version >= newest,
            "table {version} came after table {newest}"
        );
        (newest, count) = (version, count + 1);
    }
    Ok(count)
}

/// Returns the requests, the reloads, and the most tables that were alive at once.
async fn run(time: Duration, clients: u16) -> Result<(usize, u64, usize)> {
    let census = Arc::new(());
    let table = Arc::new(Rcu::new(Table::new(0, census.clone())));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let (server, until, mut tasks) = (
        listener.local_addr()?,
        Instant::now() + time,
        JoinSet::new(),
    );
    for _ in 0..clients {
        tasks.spawn(query(server, until));
        tokio::spawn(serve(listener.accept().await?.0, table.clone()));
    }

    let mut most_alive = 0;
    while Instant::now() < until {
        table.update(|old| Table::new(old.version + 1, old.census.clone()));
        most_alive = most_alive.max(Arc::strong_count(&census) - 1);
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let requests = tasks.join_all().await.into_iter().sum::<Result<usize>>()?;
    rcu_qs::barrier_async().await?;
    ensure!(
        Arc::strong_count(&census) == 2,
        "an old table was not dropped"
    );
    Ok((requests, table.snapshot().version, most_alive))
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { seconds, clients } = Arguments::parse();
    ensure!(seconds > 0, "--seconds must be at least 1");
    let (requests, reloads, most_alive) = run(Duration::from_secs(seconds.into()), clients).await?;
    println!(
        "{} requests a second, all checked",
        requests / usize::from(seconds)
    );
    println!("{reloads} reloads, with at most {most_alive} tables alive at once");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_are_answered_across_reloads() {
    let (requests, reloads, _) = run(Duration::from_millis(500), 4).await.unwrap();
    assert!(requests > 0 && reloads > 1);
}
