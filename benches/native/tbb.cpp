// oneTBB's ordered pipeline, calling the same Rust work as every other contender.
#include <cstdint>
#include <oneapi/tbb/parallel_pipeline.h>

extern "C" void tbb_ordered_pipeline(uint64_t count, size_t tokens,
                                     uint64_t (*map)(const void *, uint64_t), const void *work,
                                     void (*sink)(void *, uint64_t), void *check) {
    using oneapi::tbb::filter_mode;
    using oneapi::tbb::make_filter;
    uint64_t next = 0;
    auto read = [&](oneapi::tbb::flow_control &control) {
        if (next == count) control.stop();
        return next++;
    };
    oneapi::tbb::parallel_pipeline(
        tokens,
        make_filter<void, uint64_t>(filter_mode::serial_in_order, read) &
            make_filter<uint64_t, uint64_t>(filter_mode::parallel,
                                            [&](uint64_t item) { return map(work, item); }) &
            make_filter<uint64_t, void>(filter_mode::serial_in_order,
                                        [&](uint64_t result) { sink(check, result); }));
}
