//! The consumer's end of a pipeline: results in order, and then how it ended.

use crate::flow::Flow;
use crate::instance::Instance;
use crate::raw::outputs::Reader;
use cpukit::unwind;
use std::panic::resume_unwind;
use std::sync::Arc;

pub(crate) struct Results<U> {
    pub(crate) flow: Arc<Flow>,
    /// `None` once ended.
    reader: Option<Reader<U>>,
    _instance: Instance,
}

impl<U> Results<U> {
    pub(crate) fn new(flow: Arc<Flow>, reader: Reader<U>, instance: Instance) -> Self {
        Self {
            flow,
            reader: Some(reader),
            _instance: instance,
        }
    }

    /// Takes a result that the last [`scan`](Self::scan) found.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Option<U> {
        let reader = self.reader.as_mut()?;
        let seq = reader.position();
        if !reader.has_ready() || seq >= self.flow.stop_position() {
            return None;
        }
        let output = reader.take();
        self.flow
            .budget
            .as_ref()
            .inspect(|budget| budget.refund(seq));
        reader.release();
        if !reader.has_ready() {
            self.flow.head_moved();
        }
        output
    }

    /// Looks for finished results, and returns how many it found.
    pub(crate) fn scan(&mut self) -> u64 {
        self.reader
            .as_mut()
            .map_or(0, |reader| reader.scan(self.flow.stride()))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.reader.is_none()
    }

    /// Stops the pipeline if it has not stopped, and drops what is left. Waits for nothing.
    fn shut_down(&mut self) {
        if let Some(reader) = self.reader.take() {
            self.flow.cancel();
            self.flow.release();
            reader.sweep(|output| self.flow.dispose(output));
        }
    }

    /// Follows the last result. Raises the panic that is next in order, if there is one.
    pub(crate) fn end(&mut self) {
        self.shut_down();
        if let Some(payload) = self.flow.take_panic() {
            resume_unwind(payload);
        }
    }
}

impl<U> Drop for Results<U> {
    fn drop(&mut self) {
        if !self.flow.pool.process.is_current() {
            return;
        }
        self.shut_down();
        // A stage's panic is not raised, since the consumer never asked for that item.
        self.flow
            .take_destructor_panic()
            .into_iter()
            .for_each(unwind::resume_in_drop);
    }
}
