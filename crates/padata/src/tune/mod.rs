//! The measurements that stand in for tuning knobs. They change speed and memory, never results.

mod crowding;
mod lateness;
mod pace;
mod trial;
mod window;

pub(crate) use crowding::Crowding;
pub(crate) use lateness::Lateness;
pub(crate) use pace::Pace;
pub(crate) use trial::{Mode, Trial};
pub(crate) use window::Window;
