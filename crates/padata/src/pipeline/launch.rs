//! Assembles a ring, a flow and an engine from a builder.

use super::Pipeline;
use crate::engine::{Direct, Inspector, Lend, Serial, Sink, Stages};
use crate::flow::{Flow, OutputBudget, Shape};
use crate::instance::Instance;
use crate::intake::{Governor, Producer, Scale};
use crate::raw::extent::Extent;
use crate::raw::outputs::Reader;
use crate::raw::ring::Ring;
use crate::stage::{Policy, Stage};
use crate::tune::Window;
use std::sync::{Arc, Weak};

/// A deferred stage's speed depends on what it waits for, which cannot be measured here.
const DEFERRED_WINDOW: usize = 1024;

/// The parts that a handle keeps.
pub(crate) struct Launched<'scope, T, R> {
    pub(crate) producer: Producer<T>,
    pub(crate) direct: Direct<'scope, T, R>,
    pub(crate) extent: Extent<'scope>,
    /// So that a handle is the last to let go of the threads, and can wait for them to end.
    pub(crate) instance: Instance,
}

impl<'scope, T, U, P, M> Pipeline<'scope, T, U, P, M>
where
    T: Send + 'scope,
    U: Send + 'scope,
    P: Stage<T, U> + 'scope,
    M: Policy<U>,
{
    /// `place_reader` returns the reader if results go to the sink, and keeps it for a consumer.
    pub(super) fn launch<K: Sink<U> + 'scope>(
        self,
        sink: K,
        place_reader: impl FnOnce(Reader<U>) -> Option<Reader<U>>,
    ) -> Launched<'scope, T, K::Receipt> {
        let settings = self.settings;
        let instance = settings.instance.unwrap_or_else(Instance::global);
        instance.pool.check_process();
        let lanes = instance
            .pool
            .max_threads
            .min(settings.threads.unwrap_or(usize::MAX));
        let capacity = Window::default_capacity(lanes, Self::SLOT_BYTES);
        let fixed_window = settings.window.or(P::DEFERRED.then_some(DEFERRED_WINDOW));

        let (writer, ring, reader) =
            Ring::new(fixed_window.unwrap_or(capacity), lanes, P::DEFERRED);
        let serial = Serial {
            reader: place_reader(reader),
            sink: Some(sink),
        };
        let shape = Shape {
            lanes,
            fixed_window: fixed_window.map(|items| items as u64),
            has_sink: serial.reader.is_some(),
            callers_help: settings.callers_help,
        };
        let cursors = ring.cursors().clone();
        let (output_limit, weigh_output) = settings.output_weight.unzip();
        let budget = output_limit.map(|limit| OutputBudget::new(limit, cursors.capacity()));
        let flow = Flow::new(shape, cursors, Arc::clone(&instance.pool), budget);

        let threads = instance.pool.clone();
        let engine = Stages::<_, _, _, M, _>::new(
            flow.clone(),
            threads,
            ring,
            self.stage,
            Inspector(weigh_output),
            serial,
        );
        let engine = Arc::new(engine);
        let lender: Weak<dyn Lend<'scope, T, K::Receipt>> = Arc::downgrade(&engine) as _;
        let extent = self.host.adopt(&flow);
        flow.install(extent.erase_engine(engine));

        let scale = settings
            .input_weight
            .map(|(limit, weigh)| Scale::new(limit, weigh));
        let direct = Direct::new(lender, extent, &flow);
        let governor = Governor::new(flow, fixed_window.is_none() && settings.callers_help);
        let producer = Producer::new(writer, governor, scale);
        Launched {
            producer,
            direct,
            extent,
            instance,
        }
    }
}
