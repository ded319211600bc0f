//! The workloads behind `cargo bench` and `cargo xtask compare`, and how they are measured.

pub mod gateway;
pub mod machine;
pub mod mtjob;
pub mod padata;
pub mod pageref;
pub mod rcu_qs;
pub mod row;
pub mod sampling;
pub mod survey;
pub mod table;
#[cfg(target_os = "linux")]
pub mod vnet_ldc;
pub mod work;
