//! Misuse that must not compile.
//!
//! A reference does not survive a quiescent state, going offline, its section or its cell:
//!
//! ```compile_fail,E0502
//! let (cell, mut reader) = (rcu_qs::Rcu::new(0), rcu_qs::Reader::new());
//! let value = reader.get(&cell);
//! reader.quiescent();
//! println!("{value}");
//! ```
//!
//! ```compile_fail,E0502
//! let (cell, mut reader) = (rcu_qs::Rcu::new(0), rcu_qs::Reader::new());
//! let value = reader.get(&cell);
//! reader.offline(|| println!("{value}"));
//! ```
//!
//! ```compile_fail,E0505
//! let (cell, section) = (rcu_qs::Rcu::new(0), rcu_qs::Section::new());
//! let value = section.get(&cell);
//! drop(section);
//! println!("{value}");
//! ```
//!
//! ```compile_fail,E0505
//! let (cell, section) = (rcu_qs::Rcu::new(0), rcu_qs::Section::new());
//! let value = section.get(&cell);
//! drop(cell);
//! println!("{value}");
//! ```
//!
//! ```compile_fail,E0505
//! let cell = rcu_qs::Rcu::new((0, 0));
//! let part = rcu_qs::Guard::map(cell.read(), |pair| &pair.0);
//! drop(cell);
//! println!("{part}");
//! ```
//!
//! Reads stay on their thread:
//!
//! ```compile_fail,E0277
//! let cell = rcu_qs::Rcu::new(0);
//! let guard = cell.read();
//! std::thread::scope(|scope| _ = scope.spawn(move || drop(guard)));
//! ```
//!
//! ```compile_fail,E0277
//! let section = rcu_qs::Section::new();
//! std::thread::spawn(move || drop(section));
//! ```
//!
//! ```compile_fail,E0277
//! let reader = rcu_qs::Reader::new();
//! std::thread::spawn(move || drop(reader));
//! ```
//!
//! What is dropped later, on any thread, neither borrows nor is tied to a thread:
//!
//! ```compile_fail,E0597
//! let text = String::new();
//! rcu_qs::Rcu::new(&text).store(&text);
//! ```
//!
//! ```compile_fail,E0277
//! let cell = rcu_qs::Rcu::new(std::cell::Cell::new(0));
//! std::thread::scope(|scope| _ = scope.spawn(|| rcu_qs::Section::new().get(&cell).set(1)));
//! ```
//!
//! ```compile_fail,E0277
//! let shared = std::rc::Rc::new(0);
//! rcu_qs::defer(move || drop(shared));
//! ```
//!
//! A cell is invariant:
//!
//! ```compile_fail
//! fn shorten<'a>(cell: &'a rcu_qs::Rcu<&'static str>) -> &'a rcu_qs::Rcu<&'a str> {
//!     cell
//! }
//! ```
