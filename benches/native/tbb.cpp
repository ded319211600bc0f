// oneTBB's ordered pipeline and parallel loop, calling the same Rust work as every other contender.
#include <cstdint>
#include <oneapi/tbb/parallel_for.h>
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

// Zero for `chunks` is the default partitioner, and one is a static split.
extern "C" void tbb_parallel_for(size_t count, size_t chunks,
                                 void (*run)(const void *, size_t, size_t), const void *load) {
    using namespace oneapi::tbb;
    using range = blocked_range<size_t>;
    auto body = [=](const range &part) { run(load, part.begin(), part.end()); };
    if (chunks == 0) {
        parallel_for(range(0, count), body);
    } else if (chunks == 1) {
        parallel_for(range(0, count), body, static_partitioner());
    } else {
        parallel_for(range(0, count, (count + chunks - 1) / chunks), body, simple_partitioner());
    }
}
