//! Runs any sequence of operations on a pool, beside vectors that say what each handle must hold.
//! The property test and the fuzz target share it.

use arbitrary::{Arbitrary, Unstructured};
use bytes::{Buf, BufMut};
use pageref::{AllocError, Backing, PageBuf, PageRef, Pool, Ticket};
use std::collections::BTreeSet;

#[derive(Arbitrary, Debug)]
struct Settings {
    budget_pages: u16,
    base_pages: bool,
    unsplittable: bool,
    never_trim: bool,
}

/// A number that is scaled to what it chooses from.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Part(u8);

impl Part {
    fn of(self, most: usize) -> usize {
        most * usize::from(self.0) / 255
    }

    fn take_from<T>(self, all: &mut Vec<T>) -> Option<T> {
        let last = all.len().checked_sub(1)?;
        Some(all.swap_remove(self.of(last)))
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Size(u8, Part);

impl Size {
    fn bytes(self) -> usize {
        self.1.of(8 << (self.0 % 21))
    }
}

#[derive(Arbitrary, Debug)]
enum Operation {
    Alloc(Size, Part),
    OnBuffer(Part, OnBuffer),
    OnRange(Part, OnRange),
    /// Twice, since it has the most cases.
    AlsoOnRange(Part, OnRange),
    Upgrade(Part),
    Audit,
    Trim,
}

#[derive(Arbitrary, Debug)]
enum OnBuffer {
    Drop,
    Freeze,
    FreezePrefix(Part),
    Append(Size),
    Overwrite,
    SplitOff(Part),
    Advance(Part),
}

#[derive(Arbitrary, Debug)]
enum OnRange {
    Drop,
    Clone,
    Slice(Part, Size),
    ReplaceWithSlices([(Part, Size); 3]),
    SplitTo(Part),
    Truncate(Part),
    Compact,
    Thaw,
    Ticket,
}

struct Machine {
    pool: Pool,
    splits: bool,
    trims: bool,
    buffers: Vec<(PageBuf, Vec<u8>)>,
    ranges: Vec<(PageRef, Vec<u8>)>,
    tickets: Vec<(Ticket, Vec<u8>)>,
    writes: u8,
}

pub fn run(script: &[u8]) {
    let mut input = Unstructured::new(script);
    let script = Settings::arbitrary(&mut input).unwrap();
    let backing = if script.base_pages {
        Backing::Base
    } else {
        Backing::Transparent
    };
    let builder = Pool::builder().budget((16 + usize::from(script.budget_pages % 4096)) << 12);
    let builder = builder
        .backing(backing)
        .splittable(!script.unsplittable)
        .never_trim(script.never_trim);
    let mut machine = Machine {
        pool: builder.build().unwrap(),
        splits: !script.unsplittable,
        trims: !script.never_trim && cfg!(all(target_os = "linux", not(portable))),
        buffers: Vec::new(),
        ranges: Vec::new(),
        tickets: Vec::new(),
        writes: 0,
    };
    while !input.is_empty() {
        machine.apply(input.arbitrary().unwrap());
    }
    machine.finish();
}

impl Machine {
    fn apply(&mut self, operation: Operation) -> Option<()> {
        match operation {
            Operation::Alloc(size, written) => {
                let size = size.bytes();
                let mut buffer = self
                    .pool
                    .try_alloc(size)
                    .map_err(|error| self.check_refusal(error))
                    .ok()?;
                assert!(buffer.is_empty() && buffer.capacity() >= size);
                let contents = self.fresh_bytes(written.of(size));
                buffer.put_slice(&contents);
                self.buffers.push((buffer, contents));
            }
            Operation::OnBuffer(which, operation) => {
                let (buffer, contents) = which.take_from(&mut self.buffers)?;
                assert!(buffer == contents);
                self.on_buffer(buffer, contents, operation);
            }
            Operation::OnRange(which, operation) | Operation::AlsoOnRange(which, operation) => {
                let (range, contents) = which.take_from(&mut self.ranges)?;
                assert!(range == contents);
                self.on_range(range, contents, operation);
            }
            Operation::Upgrade(which) => {
                let (ticket, contents) = which.take_from(&mut self.tickets)?;
                self.ranges.push((ticket.upgrade()?, contents));
            }
            Operation::Audit => self.audit(),
            Operation::Trim => {
                self.pool.trim();
                assert!(!self.trims || self.pool.stats().free == 0);
            }
        }
        Some(())
    }

    fn fresh_bytes(&mut self, len: usize) -> Vec<u8> {
        self.writes = self.writes.wrapping_add(1);
        let mut bytes =
            Vec::from_iter((0..251).map(|at| at ^ self.writes)).repeat(len.div_ceil(251));
        bytes.truncate(len);
        bytes
    }

    fn check_refusal(&self, error: AllocError) {
        let (budget, page) = (self.pool.budget(), self.pool.page_size());
        match error {
            AllocError::TooLarge { requested, .. } => assert!(requested > budget),
            AllocError::Exhausted {
                requested, pinned, ..
            } => {
                assert_eq!(pinned, self.pool.stats().pinned);
                assert!(pinned + requested.max(1).next_multiple_of(page) > budget);
            }
            AllocError::Fragmented { .. } => assert!(!self.trims),
            other => panic!("{other}"),
        }
    }

    fn on_buffer(&mut self, mut buffer: PageBuf, mut contents: Vec<u8>, operation: OnBuffer) {
        match operation {
            OnBuffer::Drop => return,
            OnBuffer::Freeze => return self.ranges.push((buffer.freeze(), contents)),
            OnBuffer::FreezePrefix(at) => {
                let at = at.of(buffer.len());
                self.ranges
                    .push((buffer.split_to(at).freeze(), contents.drain(..at).collect()));
            }
            OnBuffer::Append(size) => {
                let more = self.fresh_bytes(size.bytes());
                match buffer.try_extend_from_slice(&more) {
                    Ok(()) => contents.extend(more),
                    Err(error) => self.check_refusal(error),
                }
            }
            OnBuffer::Overwrite => {
                contents = self.fresh_bytes(buffer.capacity());
                buffer.clear();
                buffer.put_slice(&contents);
            }
            OnBuffer::SplitOff(at) => {
                let at = at.of(buffer.capacity());
                let back = contents.split_off(at.min(contents.len()));
                self.buffers.push((buffer.split_off(at), back));
            }
            OnBuffer::Advance(by) => {
                let by = by.of(buffer.len());
                buffer.advance(by);
                contents.drain(..by);
            }
        }
        self.buffers.push((buffer, contents));
    }

    fn slice(&mut self, range: &PageRef, contents: &[u8], (start, size): (Part, Size)) {
        let start = start.of(range.len());
        let part = start..range.len().min(start + size.bytes());
        self.ranges
            .push((range.slice(part.clone()), contents[part].to_vec()));
    }

    fn on_range(&mut self, mut range: PageRef, mut contents: Vec<u8>, operation: OnRange) {
        match operation {
            OnRange::Drop => return,
            OnRange::Clone => self.ranges.push((range.clone(), contents.clone())),
            OnRange::Slice(start, size) => self.slice(&range, &contents, (start, size)),
            OnRange::ReplaceWithSlices(parts) => {
                return parts
                    .into_iter()
                    .for_each(|part| self.slice(&range, &contents, part));
            }
            OnRange::SplitTo(at) => {
                let at = at.of(range.len());
                self.ranges
                    .push((range.split_to(at), contents.drain(..at).collect()));
            }
            OnRange::Truncate(len) => {
                contents.truncate(len.of(range.len()));
                range.truncate(contents.len());
            }
            OnRange::Compact => match range.compact() {
                Ok(compact) => {
                    assert!(std::mem::replace(&mut range, compact).pinned() >= range.pinned())
                }
                Err(error) => self.check_refusal(error),
            },
            OnRange::Thaw => match range.try_into_mut() {
                Ok(buffer) => return self.on_buffer(buffer, contents, OnBuffer::Overwrite),
                Err(shared) => range = shared,
            },
            OnRange::Ticket => {
                let ticket = range.slice(range.len() / 2..).ticket();
                let back = contents[range.len() / 2..].to_vec();
                assert!(ticket.upgrade().unwrap() == back);
                self.tickets
                    .extend([(ticket, back), (range.ticket(), contents.clone())]);
            }
        }
        self.ranges.push((range, contents));
    }

    fn audit(&self) {
        let (stats, page) = (self.pool.stats(), self.pool.page_size());
        assert!(stats.live <= stats.pinned && stats.pinned + stats.free == stats.resident);
        assert!(stats.resident <= self.pool.budget());
        let pages_under = |bytes: &[u8], len: usize| match (bytes.as_ptr().addr(), len) {
            (_, 0) => 0..0,
            (start, len) => start / page..(start + len).div_ceil(page),
        };
        let (mut touched, mut most) = (BTreeSet::new(), 0);
        for (buffer, contents) in &self.buffers {
            assert!(buffer == contents);
            touched.extend(pages_under(buffer, buffer.capacity()));
            most += 4 * page * pages_under(buffer, buffer.capacity()).len().max(1);
        }
        for (range, contents) in &self.ranges {
            assert!(range == contents);
            let pages = pages_under(range, range.len());
            assert!(!self.splits || range.pinned() <= 4 * page * pages.len());
            touched.extend(pages);
            most += range.pinned();
        }
        assert!(stats.resident >= touched.len() * page);
        assert!(stats.live <= most || !self.splits && !self.buffers.is_empty());
        for (ticket, contents) in &self.tickets {
            assert!(ticket.upgrade().is_none_or(|range| range == *contents));
        }
    }

    fn finish(mut self) {
        self.audit();
        (self.buffers, self.ranges) = Default::default();
        assert_eq!(self.pool.stats().pinned, 0);
        assert!(
            self.tickets
                .iter()
                .all(|(ticket, contents)| ticket.upgrade().is_some() == contents.is_empty())
        );
        drop(self.pool.try_alloc(self.pool.budget()).unwrap());
        self.pool.trim();
        assert!(!self.trims || self.pool.stats().mapped == 0);
    }
}
