//! The sizes that are kept for reuse, and stacks of free blocks by size.

use crate::raw::{Block, Start};

/// A cache line, so that two buffers never share one.
const SMALLEST: usize = 64;
const LARGEST: usize = 4 << 20;
const STEPS: usize = 8;
const FIRST_DOUBLING: u32 = SMALLEST.ilog2() - 1;
const CLASSES: usize = (LARGEST.ilog2() - FIRST_DOUBLING) as usize * STEPS;

/// Powers of two under a page, which aligns them. Above that, whole pages in steps of at most an eighth.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Class {
    index: usize,
    pub(crate) size: usize,
}

impl Class {
    /// Of no block.
    pub(crate) const NONE: Self = Self { index: 0, size: 0 };

    /// The smallest with room for `size`. `None` for zero too.
    pub(crate) fn holding(size: usize, page_size: usize) -> Option<Self> {
        let last = size.wrapping_sub(1) | (SMALLEST - 1);
        if last >= LARGEST {
            return None;
        }
        let doubling = last.ilog2();
        let shift = doubling - STEPS.ilog2();
        let last = last | ((1 << shift) - 1) | (((1 << doubling) - 1) & (page_size - 1));
        let index = (doubling - FIRST_DOUBLING) as usize * STEPS + (last >> shift) % STEPS;
        let size = last + 1;
        Some(Self { index, size })
    }

    fn at(index: usize) -> Self {
        let size =
            (STEPS + 1 + index % STEPS) << (index / STEPS) << FIRST_DOUBLING >> STEPS.ilog2();
        Self { index, size }
    }
}

/// [`Class::holding`] for one page size, as a table, which is several times quicker.
#[derive(Debug)]
pub(crate) struct Classes {
    /// Each class's size, with its index in the low byte.
    steps: [u32; FINE + COARSE],
}

/// Sizes are looked up in steps of [`SMALLEST`] up to this, and then in steps of this.
const GRAIN: usize = 4096;
const FINE: usize = GRAIN / SMALLEST;
const COARSE: usize = LARGEST / GRAIN;

impl Classes {
    pub(crate) fn new(page_size: usize) -> Self {
        let size = |step: usize| {
            step.checked_sub(FINE)
                .map_or((step + 1) * SMALLEST, |step| (step + 1) * GRAIN)
        };
        let steps = std::array::from_fn(|step| {
            let class = Class::holding(size(step), page_size).expect("it is in range");
            (class.size << u8::BITS | class.index) as u32
        });
        Self { steps }
    }

    #[inline(always)]
    pub(crate) fn holding(&self, size: usize) -> Option<Class> {
        let last = size.wrapping_sub(1);
        let step = if last < GRAIN {
            last / SMALLEST
        } else {
            FINE + last / GRAIN
        };
        let entry = *self.steps.get(step)?;
        let (index, size) = (usize::from(entry as u8), (entry >> u8::BITS) as usize);
        (index < CLASSES).then_some(Class { index, size })
    }

    #[inline(always)]
    pub(crate) fn of_size(&self, size: usize) -> Option<Class> {
        let index = self.holding(size).filter(|class| class.size == size)?.index;
        Some(Class { index, size })
    }
}

#[derive(Debug)]
#[repr(C)]
pub(crate) struct Bins {
    bytes: usize,
    stacks: [Vec<Start>; CLASSES],
}

impl Bins {
    pub(crate) fn new() -> Self {
        let stacks = [const { Vec::new() }; CLASSES];
        Self { bytes: 0, stacks }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn count(&self, class: Class) -> usize {
        self.stacks[class.index].len()
    }

    /// Whether a push would not allocate.
    #[inline]
    pub(crate) fn has_a_place(&self, class: Class) -> bool {
        let stack = &self.stacks[class.index];
        stack.len() != stack.capacity()
    }

    pub(crate) fn make_places(&mut self, class: Class, total: usize) {
        let stack = &mut self.stacks[class.index];
        stack.reserve_exact(total.saturating_sub(stack.len()));
    }

    /// The block must be of that class.
    #[inline]
    pub(crate) fn push(&mut self, class: Class, block: Block) {
        self.stacks[class.index].push(block.start);
        self.bytes += class.size;
    }

    #[inline]
    pub(crate) fn pop(&mut self, Class { index, size }: Class) -> Option<Block> {
        let start = self.stacks[index].pop()?;
        self.bytes -= size;
        Some(Block { start, size })
    }

    pub(crate) fn pass(&mut self, class: Class, most: usize, to: &mut Self) {
        let stack = &mut self.stacks[class.index];
        let count = stack.len().min(most);
        to.stacks[class.index].extend(stack.drain(stack.len() - count..));
        self.bytes -= count * class.size;
        to.bytes += count * class.size;
    }

    pub(crate) fn pass_all(&mut self, to: &mut Self) {
        for class in (0..CLASSES).map(Class::at) {
            if self.count(class) > 0 {
                self.pass(class, usize::MAX, to);
            }
        }
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Block> {
        self.bytes = 0;
        self.stacks
            .iter_mut()
            .enumerate()
            .flat_map(|(index, stack)| {
                let size = Class::at(index).size;
                (std::mem::take(stack).into_iter()).map(move |start| Block { start, size })
            })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn classes_are_aligned_and_waste_little_on_any_page_size() {
        for page in [4 << 10, 16 << 10, 64 << 10] {
            let table = Classes::new(page);
            for size in (1..300).chain((300..=LARGEST).step_by(61)).chain([LARGEST]) {
                let class = Class::holding(size, page).unwrap();
                assert_eq!(table.holding(size).unwrap().size, class.size);
                assert_eq!(Class::holding(class.size, page).unwrap().size, class.size);
                if size <= page {
                    assert_eq!(class.size, size.max(SMALLEST).next_power_of_two());
                } else {
                    assert_eq!(class.size % page, 0);
                    assert!((size..size + page.max(size / STEPS)).contains(&class.size));
                }
            }
            assert!(table.holding(LARGEST + 1).is_none() && table.holding(0).is_none());
        }
    }
}
