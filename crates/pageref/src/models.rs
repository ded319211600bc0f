//! Loom models, on real pools through the public API.

use crate::{Backing, PageBuf, PageRef, Pool};
use cpukit::barrier::{self, Kernel};
use cpukit::model::check;
use loom::cell::UnsafeCell;
use loom::thread;
use std::sync::Arc;

const PAGE: usize = 4096;

/// Loom cannot see mapped memory, so each page has a cell that is read and written along with it.
#[derive(Clone)]
struct Scene {
    pool: Pool,
    pages: Arc<Pages>,
}

struct Pages {
    start: usize,
    cells: Vec<UnsafeCell<()>>,
}

#[expect(unsafe_code)]
// SAFETY: the cells hold nothing.
unsafe impl Sync for Pages {}

impl Pages {
    fn under(&self, bytes: &[u8]) -> &[UnsafeCell<()>] {
        let offset = bytes.as_ptr().addr() - self.start;
        &self.cells[offset / PAGE..(offset + bytes.len()).div_ceil(PAGE)]
    }

    fn write(&self, mut buffer: PageBuf, byte: u8) -> PageBuf {
        buffer.clear();
        buffer.resize(buffer.capacity(), byte);
        self.under(&buffer)
            .iter()
            .for_each(|cell| cell.with_mut(|_| ()));
        buffer
    }

    /// Checks that it still has what [`Scene::new`] wrote.
    fn read(&self, range: &PageRef) {
        self.under(range).iter().for_each(|cell| cell.with(|_| ()));
        assert!(
            range.iter().step_by(PAGE).all(|&byte| byte == 1),
            "live bytes were reused"
        );
    }
}

impl Scene {
    /// A pool of so many pages, and a handle on all of them.
    fn new(pages: usize, thread_cache: usize) -> (Self, PageRef) {
        let builder = Pool::builder().budget(pages * PAGE).backing(Backing::Base);
        let pool = builder
            .never_trim(true)
            .thread_cache(thread_cache)
            .build()
            .unwrap();
        let all = pool.try_alloc(pages * PAGE).unwrap();
        let pages = Arc::new(Pages {
            start: all.as_ptr().addr(),
            cells: (0..pages).map(|_| UnsafeCell::new(())).collect(),
        });
        let all = pages.write(all, 1).freeze();
        (Self { pool, pages }, all)
    }

    fn spawn(&self, body: impl FnOnce(&Pages) + Send + 'static) -> thread::JoinHandle<()> {
        let pages = self.pages.clone();
        spawn(move || body(&pages))
    }

    /// Writes every page that the pool calls free.
    fn reuse(&self) {
        let free = std::iter::from_fn(|| self.pool.try_alloc(PAGE).ok());
        drop(Vec::from_iter(free.map(|page| self.pages.write(page, 2))));
    }

    fn finish(self, threads: impl IntoIterator<Item = thread::JoinHandle<()>>) {
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        let whole = self.pool.try_alloc(self.pool.budget());
        drop(self.pages.write(whole.expect("pages were leaked"), 3));
    }
}

/// A cache is too large for loom's own stacks.
fn spawn(body: impl FnOnce() + Send + 'static) -> thread::JoinHandle<()> {
    cpukit::thread::spawn(String::new(), body).unwrap()
}

fn model(body: impl Fn() + Send + Sync + 'static) {
    model_on(Kernel::Lacking, body);
}

fn model_on(kernel: Kernel, body: impl Fn() + Send + Sync + 'static) {
    barrier::model(kernel);
    let body = Arc::new(body);
    check(Some(5), move || {
        let body = body.clone();
        spawn(move || body()).join().unwrap();
    });
}

fn pages(all: &PageRef, first: usize, end: usize) -> PageRef {
    all.slice(first * PAGE..end * PAGE)
}

#[test]
fn the_last_put_sees_every_read() {
    model(|| {
        let (scene, all) = Scene::new(1, 0);
        let clone = all.clone();
        let reader = scene.spawn(move |memory| memory.read(&clone));
        drop(all);
        scene.reuse();
        scene.finish([reader]);
    });
}

#[test]
fn put_against_split() {
    model(|| {
        let (scene, all) = Scene::new(2, 0);
        let tail = pages(&all, 1, 2);
        let reader = scene.spawn(move |memory| memory.read(&tail));
        drop(all);
        scene.reuse();
        scene.finish([reader]);
    });
}

#[test]
fn slice_against_the_last_put() {
    model(|| {
        let (scene, all) = Scene::new(4, 0);
        let wide = pages(&all, 1, 3);
        let slicer = scene.spawn(move |memory| {
            let narrow = pages(&wide, 1, 2);
            drop(wide);
            thread::yield_now();
            memory.read(&narrow);
        });
        drop(all);
        scene.reuse();
        scene.finish([slicer]);
    });
}

#[test]
fn overlapping_roots_free_each_page_once() {
    model(|| {
        let (scene, all) = Scene::new(4, 0);
        let (left, right) = (pages(&all, 0, 2), pages(&all, 1, 3));
        drop(all);
        scene.reuse();
        let slicer = scene.spawn(move |memory| {
            drop(pages(&right, 0, 1));
            thread::yield_now();
            drop(pages(&right, 0, 1));
            memory.read(&right);
        });
        drop(left);
        scene.reuse();
        scene.finish([slicer]);
    });
}

#[test]
fn two_first_slices_share_one_table() {
    model(|| {
        let (scene, all) = Scene::new(2, 0);
        let clone = all.clone();
        let slicer = scene.spawn(move |memory| memory.read(&pages(&clone, 0, 1)));
        let kept = pages(&all, 1, 2);
        drop(all);
        slicer.join().unwrap();
        scene.reuse();
        scene.pages.read(&kept);
        drop(kept);
        scene.finish([]);
    });
}

#[test]
fn a_speculative_get_against_free_and_reuse() {
    model(|| {
        let (scene, all) = Scene::new(2, 0);
        let ticket = pages(&all, 1, 2).ticket();
        let cache =
            scene.spawn(move |memory| ticket.upgrade().iter().for_each(|hit| memory.read(hit)));
        drop(all);
        let reused = scene
            .pool
            .try_alloc(2 * PAGE)
            .map(|buffer| scene.pages.write(buffer, 2).freeze());
        drop(reused);
        scene.finish([cache]);
    });
}

#[test]
fn a_speculative_get_against_becoming_unique() {
    model(|| {
        let (scene, all) = Scene::new(8, 0);
        let ticket = pages(&all, 1, 2).ticket();
        let cache =
            scene.spawn(move |memory| ticket.upgrade().iter().for_each(|hit| memory.read(hit)));
        drop(
            all.try_into_mut()
                .map(|unique| scene.pages.write(unique, 2)),
        );
        scene.finish([cache]);
    });
}

#[test]
fn becoming_unique_sees_every_read() {
    model(|| {
        let (scene, all) = Scene::new(1, 0);
        let clone = all.clone();
        let reader = scene.spawn(move |memory| memory.read(&clone));
        drop(
            all.try_into_mut()
                .map(|unique| scene.pages.write(unique, 2)),
        );
        scene.finish([reader]);
    });
}

/// The descriptor, and the pool, must outlast every put and then go.
#[test]
fn the_dangling_head() {
    model(|| {
        // Large enough that the last root is not split for its size alone.
        let (scene, all) = Scene::new(8, 0);
        let (tail, ticket) = (pages(&all, 1, 2), all.ticket());
        let threads = [
            scene.spawn(move |memory| memory.read(&tail)),
            scene.spawn(move |_| drop(ticket.upgrade())),
        ];
        let pool = all.0.with_pool(Arc::downgrade).unwrap();
        drop((scene, all));
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        assert_eq!(pool.strong_count(), 0, "the pool was leaked");
    });
}

#[test]
fn a_waiter_against_a_put() {
    model(|| {
        let (scene, all) = Scene::new(2, 0);
        let tail = pages(&all, 1, 2);
        drop(all);
        let reader = scene.spawn(move |memory| memory.read(&tail));
        drop(scene.pages.write(scene.pool.alloc(2 * PAGE).unwrap(), 2));
        scene.finish([reader]);
    });
}

/// The freeing thread stays alive, so the waiter gets only what it takes from its cache.
fn waiter_against_a_cached_free(kernel: Kernel) {
    model_on(kernel, || {
        let (scene, all) = Scene::new(2, PAGE);
        drop(all);
        let page = scene.pages.write(scene.pool.try_alloc(PAGE).unwrap(), 2);
        let other = scene.clone();
        let waiter = spawn(move || drop(other.pages.write(other.pool.alloc(2 * PAGE).unwrap(), 3)));
        drop(page);
        scene.finish([waiter]);
    });
}

#[test]
fn a_waiter_against_a_fenced_free() {
    waiter_against_a_cached_free(Kernel::Lacking);
}

#[test]
fn a_waiter_against_an_unfenced_free() {
    waiter_against_a_cached_free(Kernel::Granting);
}

#[test]
fn a_cache_is_left_to_its_owner_when_membarrier_is_refused() {
    model_on(Kernel::Refusing, || {
        let (scene, all) = Scene::new(2, PAGE);
        drop(all);
        let (page, pool) = (scene.pool.try_alloc(PAGE).unwrap(), scene.pool.clone());
        let closer = spawn(move || _ = pool.stats());
        drop(page);
        scene.finish([closer]);
    });
}
