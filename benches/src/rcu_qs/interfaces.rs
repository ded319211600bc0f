//! The other operations, each beside what a user would otherwise write.

use crate::machine::beside;
use crate::survey::{Fresh, calling, crowd, crowding, on_threads};
use crate::table::Table;
use arc_swap::{ArcSwap, ArcSwapOption, access};
use rcu_qs::{Access, Rcu, RcuOption, Reader, Section};
use std::collections::HashMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier, RwLock};

type Config = (u64, String);

const CELLS: usize = 10_000;

fn config() -> Config {
    (7, black_box("example.org").into())
}

/// Adds every row.
pub fn compare(table: &mut Table<'_>) {
    reads(table);
    writes(table);
    waits(table);
    table.in_fresh_processes(
        "rcu-qs",
        FRESH,
        &[
            ("cells", 1_000_000),
            ("threads", 2000),
            ("async waits", 100_000),
        ],
    );
}

fn reads(table: &mut Table<'_>) {
    let (ours, theirs) = (Rcu::new(config()), ArcSwap::from_pointee(config()));
    let (maybe, their_maybe) = (
        RcuOption::new(config()),
        ArcSwapOption::from_pointee(config()),
    );
    let (view, their_view) = (ours.view(|all| &all.0), theirs.map(|all: &Config| &all.0));
    let (view, their_view): (&dyn Access<Value = u64>, &dyn access::DynAccess<u64>) =
        black_box((&view, &their_view));
    let mut row = |case: &str, ours, peer| table.operation(case, ours, [peer]);
    row(
        "RcuOption::read",
        calling("", || maybe.read().map(|all| all.0)),
        calling("arc-swap", || their_maybe.load().as_ref().map(|all| all.0)),
    );
    row(
        "a View through dyn Access",
        calling("", || *view.load()),
        calling("arc-swap", || *their_view.load()),
    );
    row(
        "two guards at once",
        calling("", || [(); 2].map(|()| ours.read())),
        calling("arc-swap", || [(); 2].map(|()| theirs.load())),
    );
    row(
        "ten guards at once",
        calling("", || [(); 10].map(|()| ours.read())),
        calling("arc-swap", || [(); 10].map(|()| theirs.load())),
    );
    row(
        "nested sections",
        calling("", || [Section::new(), Section::new()]),
        calling("crossbeam-epoch", || {
            [crossbeam_epoch::pin(), crossbeam_epoch::pin()]
        }),
    );
    row(
        &format!("read, {} threads", crowd()),
        crowding("", |_| ours.read().0),
        crowding("arc-swap", |_| theirs.load().0),
    );
    row(
        "Reader::new",
        calling("", Reader::new),
        calling("crossbeam-epoch", || {
            crossbeam_epoch::default_collector().register().pin()
        }),
    );
    let mut reader = Reader::new();
    row(
        "Reader::offline",
        calling("", move || reader.offline(|| ())),
        calling("crossbeam-epoch", crossbeam_epoch::pin),
    );
}

fn writes(table: &mut Table<'_>) {
    let (ours, theirs, locked) = (
        Rcu::new(config()),
        ArcSwap::from_pointee(config()),
        RwLock::new(Arc::new(config())),
    );
    let next = |old: &Config| (old.0 + 1, old.1.clone());
    let replace =
        |new| std::mem::replace(&mut *locked.write().expect("nothing panics"), Arc::new(new));
    let mut row = |case: &str, ours, peer| table.operation(case, ours, [peer]);
    row(
        "new and drop",
        calling("", || Rcu::new(config())),
        calling("arc-swap", || ArcSwap::from_pointee(config())),
    );
    row(
        "store, no reader",
        calling("", || ours.store(config())),
        calling("arc-swap", || theirs.store(config().into())),
    );
    row(
        "store, no reader, v. a lock",
        calling("", || ours.store(config())),
        calling("RwLock", || replace(config())),
    );
    row(
        "try_store",
        calling("", || ours.try_store(config())),
        calling("arc-swap", || theirs.store(config().into())),
    );
    row(
        "swap",
        calling("", || ours.swap(config())),
        calling("arc-swap", || theirs.swap(config().into())),
    );
    row(
        "update",
        calling("", || ours.update(next)),
        calling("arc-swap", || theirs.rcu(|old| next(old))),
    );
    row(
        "compare_exchange",
        calling("", || ours.compare_exchange(&ours.read(), config())),
        calling("arc-swap", || {
            theirs.compare_and_swap(theirs.load(), config().into())
        }),
    );
    row(
        &format!("update, {} threads", crowd()),
        crowding("", |_| ours.update(next)),
        crowding("arc-swap", |_| theirs.rcu(|old| next(old))),
    );

    let cells =
        Vec::from_iter((0..CELLS).map(|_| (Rcu::new(config()), ArcSwap::from_pointee(config()))));
    let scattered = || (0..).map(|turn: usize| &cells[turn * 7919 % CELLS]);
    let (mut for_us, mut for_them) = (scattered(), scattered());
    row(
        "store among 10,000 cells",
        calling("", move || for_us.next().map(|cell| cell.0.store(config()))),
        calling("arc-swap", move || {
            for_them.next().map(|cell| cell.1.store(config().into()))
        }),
    );

    let routes: HashMap<_, _> = (0..1000).map(|n| (format!("/users/{n}"), n)).collect();
    let (large, their_large) = (Rcu::new(routes.clone()), ArcSwap::from_pointee(routes));
    row(
        "update a table of 1,000",
        calling("", || large.update(HashMap::clone)),
        calling("arc-swap", || their_large.rcu(|old| HashMap::clone(old))),
    );

    let dropping = |config: Config| move || drop(config);
    row(
        "defer_in_background",
        calling("", || rcu_qs::defer_in_background(dropping(config()))),
        calling("crossbeam-epoch", || {
            crossbeam_epoch::pin().defer(dropping(config()))
        }),
    );
    let (to_dropper, dropped) = crossbeam_channel::bounded::<Config>(4096);
    std::thread::spawn(move || dropped.into_iter().for_each(drop));
    row(
        "defer_in_background, v. a thread",
        calling("", || rcu_qs::defer_in_background(dropping(config()))),
        calling("a channel", move || to_dropper.send(config())),
    );
}

/// crossbeam-epoch has no wait, so its users flush until a callback has run.
fn crossbeam_barrier() {
    let done = Arc::new(AtomicBool::new(false));
    let flag = done.clone();
    crossbeam_epoch::pin().defer(move || flag.store(true, Relaxed));
    while !done.load(Relaxed) {
        crossbeam_epoch::pin().flush();
    }
}

fn waits(table: &mut Table<'_>) {
    let (cell, ended) = (Rcu::new(config()), "nothing holds it up");
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .expect("it starts");
    let waits: [(&str, &dyn Fn()); 6] = [
        ("synchronize", &|| rcu_qs::synchronize().expect(ended)),
        ("GracePeriod", &|| {
            rcu_qs::GracePeriod::start().wait().expect(ended)
        }),
        ("synchronize_async", &|| {
            runtime.block_on(rcu_qs::synchronize_async()).expect(ended)
        }),
        ("barrier_async", &|| {
            runtime.block_on(rcu_qs::barrier_async()).expect(ended)
        }),
        ("store and barrier", &|| {
            (cell.store(config()), rcu_qs::barrier().expect(ended)).1
        }),
        ("store and barrier_async", &|| {
            (
                cell.store(config()),
                runtime.block_on(rcu_qs::barrier_async()).expect(ended),
            )
                .1
        }),
    ];
    for (case, wait) in waits {
        let under = |read: fn()| {
            move |sample: &mut dyn FnMut() -> f64| {
                beside(
                    1,
                    |again| {
                        while again() {
                            read()
                        }
                    },
                    sample,
                )
            }
        };
        let ours = calling("", wait).within(under(|| drop(black_box(Section::new()))));
        let peer = calling("crossbeam-epoch", crossbeam_barrier)
            .within(under(|| drop(crossbeam_epoch::pin())));
        table.operation(&format!("{case}, beside a reader"), ours, [peer]);
    }
}

/// For [`Table::in_fresh_processes`].
pub const FRESH: &[Fresh] = &[
    ("first", |_| {
        let cell = Rcu::new(config());
        let copy = Config::clone(&black_box(&cell).read());
        cell.store(copy);
    }),
    ("first: arc-swap", |_| {
        let cell = ArcSwap::from_pointee(config());
        let copy = Config::clone(&black_box(&cell).load());
        cell.store(copy.into());
    }),
    ("cells", |count| {
        let cells = Vec::from_iter((0..count).map(|_| Rcu::new(config())));
        cells.iter().for_each(|cell| cell.store(config()));
        rcu_qs::barrier().expect("nothing holds it up");
    }),
    ("threads", |threads| {
        let (cell, all_there) = (Rcu::new(config()), Barrier::new(threads));
        on_threads(threads, |_| {
            drop((cell.read(), all_there.wait()));
            (0..200).for_each(|_| drop(cell.update(Config::clone)));
        });
    }),
    ("async waits", |count| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .expect("it starts");
        let all = futures_util::future::try_join_all((0..count).map(|_| rcu_qs::barrier_async()));
        runtime.block_on(all).expect("nothing holds it up");
    }),
];
