//! Each form of pipeline, on lines of JSON and other input that nothing was tuned on.

use super::peers::Reorder;
use crate::machine::cores;
use crate::survey::{Fresh, crowd, on_threads};
use crate::table::Table;
use crossbeam_channel::{Sender, bounded};
use futures_util::{StreamExt as _, stream};
use padata::{IteratorExt, Pipeline, Stream, Token};
use pariter::IteratorExt as _;
use rayon::prelude::*;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

type Line = &'static str;

/// The number of lines in a case that does not say.
const MANY: usize = 20_000;
const BURST: usize = 100;

/// Of 60 to 400 bytes.
static LINES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let line = |n: usize| {
        let tags = Vec::from_iter((0..n * 7919 % 23).map(|tag| format!("tag-{}", tag * n % 997)));
        serde_json::json!({ "id": n, "path": format!("/users/{}/orders", n * n % 9973), "tags": tags }).to_string()
    };
    (0..MANY).map(line).collect()
});

fn lines(count: usize) -> impl Iterator<Item = Line> + Send {
    LINES[..count].iter().map(String::as_str)
}

fn parse(line: &str) -> u64 {
    #[derive(serde::Deserialize)]
    struct Record<'a> {
        id: u64,
        #[serde(borrow)]
        tags: Vec<&'a str>,
    }
    let record: Record<'_> = serde_json::from_str(line).expect("it is valid");
    record.id + record.tags.len() as u64
}

/// Depends on the order.
fn mix(digest: u64, result: u64) -> u64 {
    digest.wrapping_mul(31).wrapping_add(result)
}

fn add(digest: &mut u64, result: u64) {
    *digest = mix(*digest, result);
}

fn plain(count: usize) -> u64 {
    lines(count).map(parse).fold(0, mix)
}

/// Holds all of the input and all of the results.
fn with_rayon<T: Send>(items: impl Iterator<Item = T>, map: fn(T) -> u64) -> u64 {
    let results: Vec<_> = Vec::from_iter(items).into_par_iter().map(map).collect();
    results.into_iter().fold(0, mix)
}

fn with_pariter<T: Send + 'static>(
    items: impl Iterator<Item = T> + 'static,
    map: fn(T) -> u64,
) -> u64 {
    items.parallel_map(map).fold(0, mix)
}

/// Workers on a channel, which share a reorder map. `feed` numbers the lines, and is told how many are done.
fn with_channel(
    step: fn(&mut u64, u64),
    feed: impl FnOnce(Sender<(usize, Line)>, &AtomicU64),
) -> u64 {
    let ((submit, items), ordered, done) = (
        bounded(1024),
        Mutex::new((Reorder::new(), 0)),
        AtomicU64::new(0),
    );
    std::thread::scope(|scope| {
        let work = |(index, line): (usize, Line)| {
            let result = parse(line);
            let (reorder, digest) = &mut *ordered.lock().expect("nothing panics");
            reorder.insert(index, result, |result| {
                (step(digest, result), done.fetch_add(1, Relaxed)).0
            });
        };
        let items = &items;
        (0..cores()).for_each(|_| drop(scope.spawn(move || items.iter().for_each(work))));
        feed(submit, &done);
    });
    ordered.into_inner().expect("nothing panics").1
}

fn send_all(submit: Sender<(usize, Line)>, _: &AtomicU64) {
    lines(MANY)
        .enumerate()
        .for_each(|item| submit.send(item).expect("it is open"));
}

fn finished(
    mut stream: Stream<Line, u64>,
    mut submit: impl FnMut(&mut Stream<Line, u64>, Line),
) -> u64 {
    lines(MANY).for_each(|line| submit(&mut stream, line));
    stream.finish().expect("nothing fails")
}

fn submitted(stream: Stream<Line, u64>) -> u64 {
    finished(stream, |stream, line| {
        stream.submit(line).expect("it is running")
    })
}

/// Adds every row.
pub fn compare(table: &mut Table<'_>) {
    iterators(table);
    streams(table);
    many_threads(table);
    asynchronous(table);
    // Last, since it leaves glibc's caches in both pools holding other threads' memory, which slows later rows.
    owned_items(table);
    table.in_fresh_processes(
        "padata",
        FRESH,
        &[
            ("items", 100_000_000),
            ("streams", 10_000),
            ("submitters", 500),
        ],
    );
}

fn iterators(table: &mut Table<'_>) {
    for count in [1, 10, 100, 1000, MANY] {
        table.jobs(
            &format!("ordered_map, {count} lines"),
            &|| lines(count).ordered_map(parse).fold(0, mix),
            &[
                ("rayon", &|| with_rayon(lines(count), parse)),
                ("pariter", &|| with_pariter(lines(count), parse)),
            ],
            &|| plain(count),
        );
    }
    let mut row = |case: &str, ours: &dyn Fn() -> u64| {
        let (rayon, pariter) = (
            || with_rayon(lines(MANY), parse),
            || with_pariter(lines(MANY), parse),
        );
        table.jobs(
            case,
            ours,
            &[("rayon", &rayon), ("pariter", &pariter)],
            &|| plain(MANY),
        );
    };
    row("scope", &|| {
        padata::scope(|scope| scope.ordered_map(lines(MANY), parse).fold(0, mix))
    });
    row("workers_only", &|| {
        Pipeline::new(parse)
            .workers_only()
            .ordered_map(lines(MANY))
            .fold(0, mix)
    });
    row("try_for_each_local", &|| {
        let mut digest = 0;
        let Ok(()) = padata::try_for_each_local(lines(MANY), parse, |result| {
            add(&mut digest, result);
            Ok::<_, !>(())
        });
        digest
    });
    row("next_timeout", &|| {
        let mut results = lines(MANY).ordered_map(parse);
        std::iter::from_fn(|| {
            results
                .next_timeout(Duration::from_secs(9))
                .expect("it is quick")
        })
        .fold(0, mix)
    });
    row("with_state and fallible", &|| {
        let pipeline = Pipeline::with_state(
            || 0,
            |calls, line| (*calls += 1, Ok::<_, ()>(parse(line))).1,
        );
        pipeline
            .fallible()
            .ordered_map(lines(MANY))
            .flatten()
            .fold(0, mix)
    });

    let (large, digest) = (
        || (0..4000).map(|n| [n; 509]),
        |words: [u64; 509]| black_box(words).into_iter().fold(0, mix),
    );
    table.jobs(
        "ordered_map, 4 kB structs",
        &|| large().ordered_map(digest).fold(0, mix),
        &[
            ("rayon", &|| with_rayon(large(), digest)),
            ("pariter", &|| with_pariter(large(), digest)),
        ],
        &|| large().map(digest).fold(0, mix),
    );
}

fn owned_items(table: &mut Table<'_>) {
    let (owned, parse_owned) = (
        || lines(MANY).map(String::from),
        |line: String| parse(&line),
    );
    table.jobs(
        "ordered_map, owned lines",
        &|| owned().ordered_map(parse_owned).fold(0, mix),
        &[
            ("rayon", &|| with_rayon(owned(), parse_owned)),
            ("pariter", &|| with_pariter(owned(), parse_owned)),
        ],
        &|| owned().map(parse_owned).fold(0, mix),
    );
}

fn streams(table: &mut Table<'_>) {
    let mut row = |case: &str, ours: &dyn Fn() -> u64| {
        table.jobs(
            case,
            ours,
            &[("a channel", &|| with_channel(add, send_all))],
            &|| plain(MANY),
        );
    };
    let (pipeline, valid) = (|| Pipeline::new(parse), "the limit is valid");
    row("submit", &|| submitted(pipeline().fold(0, add)));
    row("submit_timeout", &|| {
        finished(pipeline().fold(0, add), |stream, line| {
            stream
                .submit_timeout(line, Duration::from_secs(9))
                .expect("it is quick")
        })
    });
    row("window of 64", &|| {
        submitted(pipeline().window(64).expect(valid).fold(0, add))
    });
    row("input_weight", &|| {
        submitted(
            pipeline()
                .input_weight(100_000, |line| line.len())
                .expect(valid)
                .fold(0, add),
        )
    });
    row("output_weight", &|| {
        submitted(
            pipeline()
                .output_weight(100_000, |_| 100)
                .expect(valid)
                .fold(0, add),
        )
    });
    row("deferred", &|| {
        let pipeline =
            Pipeline::deferred(|line: Line, token: Token<u64>| token.complete(parse(line)));
        submitted(pipeline.fold(0, |digest, result| {
            add(digest, result.expect("it was completed"))
        }))
    });
    let flushing = || {
        let mut count = 0;
        finished(pipeline().fold(0, add), |stream, line| {
            stream.submit(line).expect("it is running");
            count += 1;
            (count % BURST == 0).then(|| stream.flush().expect("it is running"));
        })
    };
    let in_bursts = |submit: Sender<_>, done: &AtomicU64| {
        for (index, line) in lines(MANY).enumerate() {
            submit.send((index, line)).expect("it is open");
            while (index + 1) % BURST == 0 && done.load(Relaxed) <= index as u64 {
                std::thread::yield_now();
            }
        }
    };
    table.jobs(
        "a flush after each 100",
        &flushing,
        &[("a channel", &|| with_channel(add, in_bursts))],
        &|| plain(MANY),
    );
}

fn many_threads(table: &mut Table<'_>) {
    let sum = |total: &mut u64, result| *total += result;
    for threads in [2, crowd()] {
        let share = |thread| lines(MANY).skip(thread).step_by(threads);
        let ours = || {
            let mut stream = Pipeline::new(parse).fold(0, sum);
            let submitter = stream.submitter();
            on_threads(threads, |thread| {
                share(thread).for_each(|line| submitter.submit(line).expect("it is running"))
            });
            stream.finish().expect("nothing fails")
        };
        let feed = |submit: Sender<_>, _: &AtomicU64| {
            let next = AtomicU64::new(0);
            let send = |line| {
                submit
                    .send((next.fetch_add(1, Relaxed) as usize, line))
                    .expect("it is open")
            };
            on_threads(threads, |thread| share(thread).for_each(send));
        };
        let case = format!("Submitter, {threads} threads");
        table.jobs(
            &case,
            &ours,
            &[("a channel", &|| with_channel(sum, feed))],
            &|| lines(MANY).map(parse).sum(),
        );
    }
    let each = MANY / crowd();
    let at_once = |run: &(dyn Fn() -> u64 + Sync)| {
        let total = AtomicU64::new(0);
        on_threads(crowd(), |_| _ = total.fetch_xor(run(), Relaxed));
        total.into_inner() ^ run()
    };
    table.jobs(
        &format!("{} iterators at once", crowd()),
        &|| at_once(&|| lines(each).ordered_map(parse).fold(0, mix)),
        &[("rayon", &|| at_once(&|| with_rayon(lines(each), parse)))],
        &|| (0..=crowd()).fold(0, |total, _| total ^ plain(each)),
    );
}

fn asynchronous(table: &mut Table<'_>) {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .build()
        .expect("it starts");
    let digest = |digest, result| std::future::ready(mix(digest, result));
    let buffered = || {
        let started =
            stream::iter(lines(MANY)).map(|line| tokio::spawn(async move { parse(line) }));
        runtime.block_on(
            started
                .buffered(1024)
                .map(|result| result.expect("nothing panics"))
                .fold(0, digest),
        )
    };
    let mut row = |case: &str, ours: &dyn Fn() -> u64| {
        table.jobs(case, ours, &[("buffered tasks", &buffered)], &|| {
            plain(MANY)
        })
    };
    row("async ordered_map", &|| {
        runtime.block_on(
            padata::StreamExt::ordered_map(stream::iter(lines(MANY)), parse).fold(0, digest),
        )
    });
    row("submit_async", &|| {
        runtime.block_on(async {
            let mut stream = Pipeline::new(parse).fold(0, add);
            for line in lines(MANY) {
                stream.submit_async(line).await.expect("it is running");
            }
            stream.finish_async().await.expect("nothing fails")
        })
    });
}

/// For [`Table::in_fresh_processes`].
pub const FRESH: &[Fresh] = &[
    ("first", |_| {
        assert!((0..10).ordered_map(black_box).eq(0..10))
    }),
    ("first: rayon", |_| {
        assert_eq!(with_rayon(0..10, black_box), (0..10).fold(0, mix))
    }),
    ("items", |count| {
        assert_eq!((0..count).ordered_map(black_box).count(), count)
    }),
    ("streams", |count| {
        let mut streams = Vec::from_iter((0..count).map(|_| Pipeline::new(black_box).fold(0, add)));
        (0..20).for_each(|n| {
            streams
                .iter_mut()
                .for_each(|stream| stream.submit(n).expect("it is running"))
        });
        assert!(
            streams
                .into_iter()
                .all(|stream| stream.finish() == Ok((0..20).fold(0, mix)))
        );
    }),
    ("submitters", |threads| {
        let slow = |n: u64| (cpukit::clock::pause(50_000), n).1;
        let mut stream = Pipeline::new(slow).fold(0, |total, n| *total += n);
        let submitter = stream.submitter();
        on_threads(threads, |_| {
            (0..20).for_each(|_| submitter.submit(1).expect("it is running"))
        });
        assert_eq!(stream.finish(), Ok(20 * threads as u64));
    }),
];
