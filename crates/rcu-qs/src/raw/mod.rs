//! The lock-free protocols, which loom runs.
//!
//! A writer unlinks a value and then begins an *epoch*. The value can be dropped once every
//! [`slot`] has *passed* that epoch and no hazard names the value. A slot has passed an epoch if
//! its thread is not in a section from before it, and whatever the thread reads from now on sees
//! the unlinking. [`grace`] accepts four kinds of evidence:
//!
//! | The slot | Has passed | Because |
//! |---|---|---|
//! | is in a section | the epoch that the section began in | it acquired that epoch before reading |
//! | is idle, and its thread fences | the present epoch | each side stores, fences and loads |
//! | is idle | the last epoch that it left in any word | it acquired that epoch, and released the word |
//! | is idle | any epoch begun before a `membarrier` | that call is the reader's fence |
//!
//! Each kind also makes the thread's earlier hazards visible, so hazards are read afterwards.

pub(crate) mod callback;
pub(crate) mod grace;
pub(crate) mod local;
pub(crate) mod lock;
pub(crate) mod pointer;
pub(crate) mod registry;
pub(crate) mod slot;
