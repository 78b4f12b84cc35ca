/* Held memory and device calls on traces of real programs, on a device that can only allocate
 * and free. These are exact counts, not times. */
#include "counting_device.h"

#include <wspool/trace.h>

#include <stdio.h>

static void check_trace(const wsp_trace *trace, bool repeats, uint64_t thousandths,
                        uint32_t flags) {
    counting_device counter = {0};
    wsp_pool *pool = counting_pool(&counter, 0);
    wsp_replay_options options = {.struct_size = sizeof options, .flags = flags};
    wsp_replay_result result = {.struct_size = sizeof result};
    CHECK_OK(wsp_replay(trace, pool, &options, &result));
    CHECK_LE(result.steady_held_bytes * 1000, stats_of(pool).peak_live_bytes * thousandths);
    CHECK_LE(result.warm_allocations * (repeats ? 100 : 90), result.warm_plan_hits * 100);
    CHECK(!repeats || result.warm_device_calls == 0);
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(real_programs_hold_barely_more_than_their_live_bytes_with_or_without_marks) {
    static const struct {
        const char *name;
        bool repeats;
        uint64_t thousandths;
    } programs[] = {
        {"resnet50-infer", true, 1020}, {"vit-infer", true, 1004},
        {"gpt2-train", true, 1020},     {"resnet18-train", true, 1020},
        {"numpy-stencil", true, 1004},  {"bert-infer-varlen", false, 1100},
        {"gpt2-decode", false, 1100},   {"qwen-moe-decode", false, 1090},
        {"numpy-kmeans", false, 1100},
    };
    for (size_t i = 0; i < sizeof programs / sizeof *programs; i++) {
        char path[1024];
        wsp_trace *trace = NULL;
        snprintf(path, sizeof path, "%s/traces/%s.csv", SHARED_DATA, programs[i].name);
        wsp_status status = wsp_trace_read(path, &trace);
        if (status == WSP_E_IO)
            SKIP("the traces of real programs are not in " SHARED_DATA);
        CHECK_OK(status);
        check_trace(trace, programs[i].repeats, programs[i].thousandths, 0);
        check_trace(trace, programs[i].repeats, programs[i].thousandths, WSP_REPLAY_IGNORE_STEPS);
        wsp_trace_destroy(trace);
    }
}
