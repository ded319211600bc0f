//! Input that can only be read in order. Threads take turns to read a chunk of it into a buffer.

use super::{Ask, Chunk, Claim, Cut, Lend, Share, Source};
use cpukit::clock::{self, MICROSECOND};
use cpukit::sync::Mutex;
use crossbeam_utils::CachePadded;
use std::ops::Range;
use std::{fmt, vec};

/// A buffer stays within the first-level cache, unless one cell is larger.
const BUFFER_BYTES: usize = 32 << 10;
/// With no length to divide up, fixed chunks start at one cell and double after this many.
const CHUNKS_A_DOUBLING: usize = 16;
const MOST_DOUBLINGS: usize = 10;
/// Another thread mostly reads its chunk in less time than it takes to sleep and be woken.
const SPIN: u64 = 20 * MICROSECOND;

/// The input of [`Job::walk`](crate::Job::walk).
pub struct Walk<I> {
    reader: CachePadded<Mutex<Reader<I>>>,
    size_hint: (usize, Option<usize>),
}

struct Reader<I> {
    items: I,
    next_cell: usize,
    chunks: usize,
    read: usize,
    state: State,
}

#[derive(PartialEq, Eq)]
enum State {
    Ready,
    /// Seen by another thread only if the iterator panicked.
    Reading,
    Ended,
}

impl<I: Iterator> Walk<I> {
    pub(crate) fn new(items: I) -> Self {
        Self {
            size_hint: items.size_hint(),
            reader: CachePadded::new(Mutex::new(Reader {
                items,
                next_cell: 0,
                chunks: 0,
                read: 0,
                state: State::Ready,
            })),
        }
    }
}

impl<I: Iterator> Reader<I> {
    fn cells_to_read(&self, share: &Share, ask: Ask) -> usize {
        let step = share.grid.step();
        let wanted = match share.cut {
            Cut::Fixed => 1 << (self.chunks / CHUNKS_A_DOUBLING).min(MOST_DOUBLINGS),
            Cut::ByTime => {
                let left = self.items.size_hint().1.unwrap_or(usize::MAX);
                ask.within(left / step / (2 * share.threads))
            }
        };
        wanted
            .min(BUFFER_BYTES / size_of::<I::Item>().max(1) / step)
            .max(1)
    }
}

impl<'c, I: Iterator> Lend<'c> for Walk<I> {
    type Chunk = (usize, vec::Drain<'c, I::Item>);
    type Done = Range<usize>;
}

impl<I: Iterator + Send> Source for Walk<I> {
    type Local = Vec<I::Item>;

    const WALKED: bool = true;

    fn range(&self) -> Range<usize> {
        0..self.size_hint.1.unwrap_or(usize::MAX)
    }

    fn is_exact(&self) -> bool {
        self.size_hint.1 == Some(self.size_hint.0)
    }

    fn claim(
        &self,
        share: &Share,
        _: &mut usize,
        buffer: &mut Self::Local,
        ask: Ask,
    ) -> Option<Claim> {
        let mut won = None;
        clock::watch_for(SPIN, || {
            won = self.reader.try_lock();
            won.is_some()
        });
        let mut reader = won.unwrap_or_else(|| self.reader.lock());
        if reader.state != State::Ready {
            return None;
        }
        reader.state = State::Reading;
        let cells = reader.cells_to_read(share, ask);
        reader.next_cell = reader.next_cell.saturating_add(cells);
        let start = reader.read;
        let wanted = share.grid.boundary(reader.next_cell) - start;
        buffer.extend(reader.items.by_ref().take(wanted));
        reader.read += buffer.len();
        reader.chunks += 1;
        reader.state = match buffer.len() < wanted {
            true => State::Ended,
            false => State::Ready,
        };
        (!buffer.is_empty()).then(|| Claim {
            range: start..reader.read,
            cells,
            number: reader.chunks - 1,
        })
    }

    unsafe fn chunk<'c>(
        &'c self,
        buffer: &'c mut Self::Local,
        range: Range<usize>,
    ) -> Chunk<'c, Self> {
        (range.start, buffer.drain(..))
    }

    fn extent(&self, _: &Share) -> Range<usize> {
        0..self.reader.lock().read
    }

    fn unclaimed(&self, _: &Share) -> Vec<Range<usize>> {
        let reader = self.reader.lock();
        Vec::from_iter((reader.state != State::Ended).then(|| reader.read..usize::MAX))
    }

    fn done(&mut self, range: Range<usize>) -> Range<usize> {
        range
    }
}

impl<I> fmt::Debug for Walk<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Walk").finish_non_exhaustive()
    }
}
