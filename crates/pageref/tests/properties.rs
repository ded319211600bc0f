//! Random operations against a simple model.

mod operations;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_handle_keeps_its_bytes_and_no_more_pages(bytes in prop::collection::vec(any::<u8>(), 0..3000)) {
        operations::run(&bytes);
    }
}
