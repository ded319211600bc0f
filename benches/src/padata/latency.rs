//! Time from submit to the serial stage, while every core is busy.

use super::peers::Reorder;
use crate::machine::{core_ids, with_burners};
use crate::sampling::{Contender, quantile};
use crate::work::{Check, Work};
use padata::Pipeline;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const ITEMS: u64 = 10_000;
const INTERVAL: Duration = Duration::from_micros(100);

type Stamped = (u64, Instant);

#[derive(Default)]
struct Latencies {
    check: Check,
    seconds: Vec<f64>,
}

impl Latencies {
    fn accept(&mut self, (result, submitted): Stamped) {
        self.seconds.push(submitted.elapsed().as_secs_f64());
        self.check.accept(result);
    }

    fn p99(self) -> f64 {
        self.check.expect(ITEMS);
        quantile(self.seconds, 0.99)
    }
}

fn paced() -> impl Iterator<Item = Stamped> {
    (0..ITEMS).map(|n| {
        thread::sleep(INTERVAL);
        (n, Instant::now())
    })
}

pub(super) fn ours(work: Work) -> Contender<'static> {
    let run = move || {
        let pipeline = Pipeline::new(move |(n, submitted): Stamped| (work.apply(n), submitted));
        let mut stream = pipeline.fold(Latencies::default(), Latencies::accept);
        paced().for_each(|item| stream.submit(item).expect("the stream is running"));
        stream.finish().expect("nothing fails").p99()
    };
    Contender::new("padata", move || with_burners(run))
}

/// Item `n` goes to the worker that is pinned to CPU `n % cpus`, which sleeps when it has none.
pub(super) fn fixed_assignment(work: Work) -> Contender<'static> {
    let run = move || {
        let serial = Mutex::new((Reorder::new(), Latencies::default()));
        thread::scope(|scope| {
            let start_worker = |core| {
                let (queue, items) = mpsc::channel::<Stamped>();
                let serial = &serial;
                scope.spawn(move || {
                    core_affinity::set_for_current(core);
                    for (n, submitted) in items {
                        let result = (work.apply(n), submitted);
                        let (reorder, latencies) =
                            &mut *serial.lock().expect("no check has failed");
                        reorder.insert(n as usize, result, |result| latencies.accept(result));
                    }
                });
                queue
            };
            let queues: Vec<_> = core_ids().into_iter().map(start_worker).collect();
            paced().for_each(|item| {
                queues[item.0 as usize % queues.len()]
                    .send(item)
                    .expect("the worker is running")
            });
        });
        serial.into_inner().expect("no check has failed").1.p99()
    };
    Contender::new("n % cpus", move || with_burners(run))
}
