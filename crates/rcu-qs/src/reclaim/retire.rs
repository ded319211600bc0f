//! What a writer does: adds an entry, runs an old one, and slows down if too many are waiting.

use super::entry::{Entry, Family, is_in_callback};
use super::queue::Queue;
use crate::error::Full;
use crate::raw::local;

use crate::stall;
use crate::stats::COUNTERS;
use cpukit::clock::{self, MICROSECOND, MILLISECOND};
use cpukit::sync::Relaxed;
use cpukit::thread::{thread_cell, thread_owned};
use std::cell::{RefCell, RefMut};
use std::mem::DropGuard;
use std::sync::Arc;

const SHORTEST_PAUSE: u64 = 100 * MICROSECOND;
/// Finite, because the reader may be waiting for a lock that the writer holds.
const LONGEST_PAUSE: u64 = 100 * MILLISECOND;

thread_owned!(QUEUE: RefCell<Arc<Queue>> = RefCell::new(Arc::new(Queue::new())));
thread_cell!(MAY_SLEEP: bool = true);

/// Gives `input` back if the thread is ending, or has forked.
#[inline(always)]
fn try_with_queue<I, R>(input: I, act: impl FnOnce(&Arc<Queue>, I) -> R) -> Result<R, I> {
    let mut input = Some(input);
    let on_own = |own: &RefCell<Arc<Queue>>| {
        let queue = own.borrow();
        Some(act(&queue, input.take_if(|_| queue.process.is_current())?))
    };
    let result = QUEUE.try_with(on_own).ok().flatten();
    result.ok_or_else(|| input.expect("`act` was not called"))
}

#[cold]
fn new_queue() -> Arc<Queue> {
    let queue = Arc::new(Queue::new());
    let _ = QUEUE.try_with(|own| {
        let replace = |mut own: RefMut<'_, _>| std::mem::replace(&mut *own, queue.clone());
        // The parent's background thread may have been changing it.
        std::mem::forget(own.try_borrow_mut().map(replace));
    });
    queue
}

/// Generic, so that the entry is built where it will stay. Copying it would stall on its own stores.
#[inline]
pub(crate) fn retire(entry: impl FnOnce() -> Entry) {
    if let Err(entry) = try_with_queue(entry, |queue, entry| add(queue, entry())) {
        add_to_a_new_queue(entry());
    }
}

#[cold]
fn add_to_a_new_queue(entry: Entry) {
    add(&new_queue(), entry);
}

#[inline(always)]
fn add(queue: &Arc<Queue>, entry: Entry) {
    let family = if is_in_callback() {
        Family::NONE
    } else {
        entry.family()
    };
    let mut list = queue.list.lock();
    if list.push(entry) && list.enlisted {
        queue.run_one(list, family);
    } else {
        drop(list);
        end_batch(queue, family, false);
    }
    if queue.domain.backlog.seems_full() {
        throttle(queue, family);
    }
}

#[inline(never)]
fn end_batch(queue: &Arc<Queue>, family: Family, urgent: bool) {
    let (mut list, now) = (queue.list.lock(), clock::now());
    let tail = list.tail();
    list.seal_to(tail, now);
    let is_alone = queue.domain.has_no_thread();
    let leave_it = !is_alone && !list.is_worth_a_scan();
    let waiting = if leave_it {
        None
    } else {
        list.promote(now, urgent, &mut Default::default())
    };
    list.restart_clock(clock::now());
    let run_all = urgent || !list.is_busy() || is_alone;
    while queue.run_one(list, family) && run_all {
        list = queue.list.lock();
    }

    if is_alone {
        queue.run_family(queue.list.lock(), family);
        queue.domain.retry_start();
    }
    let mut list = queue.list.lock();
    list.report_to(&queue.domain.backlog);
    if (list.is_busy() || !list.is_empty()) && !std::mem::replace(&mut list.enlisted, true) {
        drop(list);
        queue.domain.enlist(queue.clone());
        return;
    }
    drop(list);
    waiting
        .into_iter()
        .for_each(|(target, waited)| stall::check(target, waited));
}

/// Does what can be done without waiting.
fn make_room(queue: &Arc<Queue>, family: Family) -> bool {
    end_batch(queue, family, true);
    let is_full = queue.domain.backlog.is_full();
    if is_full {
        queue.domain.hurry();
    }
    !is_full
}

#[cold]
fn throttle(queue: &Arc<Queue>, family: Family) {
    // A callback or a section could be holding up the very thing that it would wait for.
    if !MAY_SLEEP.with(|may| may.get()) || is_in_callback() || local::is_holding_up() {
        return;
    }
    // Under a guard it waits for the background thread to catch up, but not for readers.
    let is_guarded = local::has_a_guard();
    let (began, next_pause) = (clock::now(), &queue.domain.backlog.pause);
    let pause = next_pause.load(Relaxed).max(SHORTEST_PAUSE);
    for naps in 0.. {
        if make_room(queue, family) || (is_guarded && !queue.list.lock().has_ready()) {
            return;
        }
        let waited = clock::now() - began;
        if waited >= pause {
            break;
        }
        COUNTERS.throttled.fetch_add(u64::from(naps == 0), Relaxed);
        queue.domain.backlog.nap(waited, pause - waited);
    }
    next_pause.store((2 * pause).min(LONGEST_PAUSE), Relaxed);
}

/// Writes `value` without sleeping, unless the backlog is over its limit.
#[inline]
pub(crate) fn if_room<V>(value: V, write: impl FnOnce(V)) -> Result<(), Full<V>> {
    let is_full = |queue: &Arc<Queue>, ()| {
        queue.domain.backlog.seems_full() && !make_room(queue, Family::NONE)
    };
    if try_with_queue((), is_full).unwrap_or_else(|()| is_full(&new_queue(), ())) {
        return Err(Full(value));
    }
    let _afterwards = DropGuard::new(MAY_SLEEP.with(|may| may.replace(false)), |before| {
        MAY_SLEEP.with(|may| may.set(before))
    });
    write(value);
    Ok(())
}
