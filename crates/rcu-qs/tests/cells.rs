//! Cells, guards and views.

mod common;

use common::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rcu_qs::{Access, Guard, MappedGuard, Rcu, RcuOption, Reader, Section, View, barrier};
use std::ops::Deref;
use std::sync::Arc;
use std::thread;

#[test]
fn every_way_of_reading_sees_each_write() {
    let cell = Rcu::new(1_u64);
    let assert_holds = |value| {
        assert_eq!(
            Kind::ALL.map(|kind| kind.read(&cell, |&seen| seen)),
            [value; 4]
        )
    };
    cell.store(2);
    assert_holds(2);
    assert_eq!(*cell.swap(Arc::new(3)), 2);
    assert_holds(3);
    assert_eq!(*cell.update(|old| old + 1), 3);
    assert_holds(4);
    assert_eq!(
        *cell.compare_exchange(&4, 5).unwrap_err().0,
        5,
        "an equal value is not the same one"
    );
    assert_eq!(*cell.compare_exchange(&cell.read(), 6).unwrap(), 4);
    cell.try_store(7).unwrap();
    assert_eq!(format!("{cell:?} {}", cell.read()), "Rcu(7) 7");
    assert_eq!(*cell.into_inner(), 7);
}

#[test]
fn racing_updates_lose_no_write() {
    let (cell, optional) = (Rcu::new(0), RcuOption::empty());
    let add = |_| {
        cell.update(|old| old + 1);
        optional.update(|old| Arc::new(old.unwrap_or(&0) + 1));
    };
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| (0..20_000).for_each(add))));
    assert_eq!((*cell.read(), *optional.read().unwrap()), (80_000, 80_000));
}

#[test]
fn views_nest_and_stay_live() {
    let cell = Rcu::new((1, (2, String::from("a"))));
    let inner = cell.view(|all| &all.1);
    let text = View::new(&inner, |inner| inner.1.as_str());
    let before = text.load();
    cell.store((1, (2, "b".into())));
    assert_eq!((&*before, &*text.load()), ("a", "b"));
}

#[test]
fn a_dropped_cell_drops_its_value_at_once() {
    let drops = Counter::default();
    let (_section, cell) = (Section::new(), Rcu::new(counted(&drops)));
    drop(cell);
    assert_eq!(drops.get(), 1);
}

#[test]
fn zero_sized_and_overaligned_values_and_callbacks_work() {
    #[repr(align(256))]
    struct Aligned(Counted);
    let (drops, unit) = (Counter::default(), Rcu::new(()));
    let before = unit.read();
    unit.store(());
    assert!(unit.compare_exchange(&before, ()).is_err());
    let (cell, aligned) = (Rcu::new(Aligned(counted(&drops))), Aligned(counted(&drops)));
    cell.store(Aligned(counted(&drops)));
    rcu_qs::defer(move || {
        assert!(std::ptr::from_ref(&aligned).is_aligned() && aligned.0.0.get() < 2)
    });
    barrier().unwrap();
    assert_eq!(drops.get(), 2);
}

#[test]
fn a_list_is_walked_while_its_nodes_are_unlinked() {
    struct Node(Tracked, RcuOption<Node>);
    let (ledger, head, done) = (
        Ledger::default(),
        RcuOption::<Node>::empty(),
        Counter::default(),
    );
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut reader = Reader::new();
            while done.get() == 0 {
                let nodes = std::iter::successors(reader.get(&head), |node| reader.get(&node.1));
                assert!(nodes.map(|node| node.0.value).is_sorted_by(|a, b| a > b));
                reader.quiescent();
            }
        });
        for n in 0..5_000 {
            head.store(Arc::new(Node(ledger.track(n), head.snapshot().into())));
            let section = Section::new();
            let mut nodes = std::iter::successors(section.get(&head), |node| section.get(&node.1));
            if let (Some(kept), Some(unlinked)) = (nodes.nth(n as usize % 7), nodes.next()) {
                kept.1.store(unlinked.1.snapshot());
            }
        }
        done.add();
    });
    drop(head);
    barrier().unwrap();
    assert!(ledger.each_dropped_once());
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Store,
    StoreHeld(usize),
    Take,
    Exchange(usize),
    Read,
    Clone(usize),
    Release(usize),
    Barrier,
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let which = || 0..100_usize;
    let step = prop_oneof![
        3 => Just(Step::Store),
        1 => which().prop_map(Step::StoreHeld),
        1 => Just(Step::Take),
        1 => which().prop_map(Step::Exchange),
        4 => Just(Step::Read),
        1 => which().prop_map(Step::Clone),
        2 => which().prop_map(Step::Release),
        1 => Just(Step::Barrier),
    ];
    prop::collection::vec((0..2_usize, step), 0..80)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0x7263_752d_7173),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn after_a_barrier_exactly_the_stored_and_guarded_values_are_alive(steps in steps()) {
        let (cells, mut expected) = ([RcuOption::empty(), RcuOption::empty()], [None; 2]);
        let (mut made, mut guards) = (Vec::new(), Vec::<(Guard<'_, usize>, MappedGuard<'_, usize>)>::new());
        for (at, step) in steps {
            let (cell, number) = (&cells[at], made.len());
            let fresh = Arc::new(number);
            made.push(Arc::downgrade(&fresh));
            let held = |which: usize| guards.get(which % guards.len().max(1));
            match step {
                Step::Store => (cell.store(fresh.clone()), expected[at] = Some(number)).0,
                Step::StoreHeld(which) => {
                    expected[at] = held(which).map(|held| *held.1);
                    cell.store(held(which).map(|held| Guard::to_arc(&held.0)));
                }
                Step::Take => prop_assert_eq!(cell.take().map(|old| *old), expected[at].take()),
                Step::Exchange(which) => {
                    let current = held(which).map(|held| held.0.deref());
                    let is_same = current.copied() == expected[at];
                    prop_assert_eq!(cell.compare_exchange(current, fresh.clone()).is_ok(), is_same);
                    expected[at] = if is_same { Some(number) } else { expected[at] };
                }
                Step::Read => {
                    prop_assert_eq!(cell.snapshot().map(|value| *value), expected[at]);
                    guards.extend(cell.read().zip(cell.read().map(|guard| Guard::map(guard, |all| all))));
                }
                Step::Clone(which) => guards.extend(held(which).cloned()),
                Step::Release(which) if !guards.is_empty() => drop(guards.remove(which % guards.len())),
                Step::Release(_) => {}
                Step::Barrier => {
                    barrier().unwrap();
                    for (value, life) in made[..number].iter().enumerate() {
                        let is_held = expected.contains(&Some(value)) || guards.iter().any(|held| *held.1 == value);
                        prop_assert_eq!(life.strong_count() > 0, is_held);
                    }
                }
            }
        }
    }
}
