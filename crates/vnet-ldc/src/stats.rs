//! Counters.

/// What a port has done. A half counts only its own direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages.
    pub sent: u64,
    /// Messages.
    pub received: u64,
    /// "Start" packets sent to a stopped receiver. Each is a system call.
    pub doorbells: u64,
    /// Times that the sender found no room.
    pub queue_stops: u64,
    /// "Stopped" ACKs, at the end of a burst. They are in shared memory, and cost no system call.
    pub stopped_acks: u64,
    /// ACK packets sent for a descriptor that asked, or to wake the sender. Each is a system call.
    pub acks: u64,
    /// Polls that used their whole budget.
    pub budget_exhaustions: u64,
}

impl Stats {
    pub(crate) fn of_both(sender: Self, receiver: Self) -> Self {
        Self {
            sent: sender.sent,
            doorbells: sender.doorbells,
            queue_stops: sender.queue_stops,
            ..receiver
        }
    }
}
