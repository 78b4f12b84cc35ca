/* Seeded mixes of all calls: plain, with the fences broken, and with one failure injected. */
#include "base/base.h"
#include "workload.h"

#include <string.h>
#include <wspool/inspect.h>

/* The seed also picks the sort of device. */
static async_device device_for(uint64_t seed) {
    return (async_device){.seed = seed,
                          .page_bytes = seed & 1 ? 64 * KIB : 0,
                          .stalled = seed & 2,
                          .no_synchronize = seed % 5 == 4};
}

/* Whatever failed on the way, the pool is sound and usable, and leaves nothing behind. */
static void check_and_close(workload *w) {
    CHECK_OK(wsp_shared_check(w->shared));
    workload_finish(w);
    take_and_free(w->shared, MIB, NULL);
    CHECK_OK(wsp_shared_trim(w->shared, 0));
    CHECK_EQ(shared_stats(w->shared).held_bytes, 0);
    CHECK_OK(wsp_shared_destroy(w->shared));
    CHECK(!w->gpu || !w->gpu->state);
}

TEST(no_order_of_queued_work_meets_an_early_reuse) {
    uint64_t plan_hits = 0, failures = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        async_device gpu = device_for(seed);
        workload w = {.seed = seed, .gpu = &gpu, .eventful = true};
        w.shared = shared_on(async_device_open(&gpu), seed % 3 ? 0 : 5 * MIB);
        workload_run(&w, gpu.stalled ? 2000 : 6000);
        CHECK(seed % 3 == 0 || !w.failures);
        plan_hits += shared_stats(w.shared).plan_hits;
        failures += w.failures;
        check_and_close(&w);
    }
    CHECK(plan_hits && failures);
}

TEST(the_simulated_device_catches_a_pool_whose_fences_are_off) {
    bool saw_reuse = false, saw_free = false;
    for (uint64_t seed = 0; seed < 20; seed++) {
        async_device gpu = device_for(seed);
        gpu.fences_off = gpu.tolerant = true;
        workload w = {.seed = seed, .gpu = &gpu, .eventful = true};
        w.shared = shared_on(async_device_open(&gpu), 0);
        workload_run(&w, 2000);
        check_and_close(&w);
        CHECK(gpu.faults);
        saw_reuse |= strstr(gpu.first_fault, "reused") != NULL;
        saw_free |= strstr(gpu.first_fault, "freed") != NULL;
    }
    CHECK(saw_reuse && saw_free);
}

typedef enum {
    DEVICE_CALL,
    BOOKKEEPING
} failure_kind;

/* False once the run is over before its nth call. */
static bool run_with_failure(uint64_t seed, bool host, failure_kind kind, size_t nth) {
    async_device gpu = device_for(seed);
    wsp_device *device = host ? NULL : async_device_open(&gpu);
    if (host)
        CHECK_OK(wsp_device_open("host-small-pages", &device));
    workload w = {.seed = seed, .gpu = host ? NULL : &gpu, .eventful = true};
    wsp_pool_options options = {.struct_size = sizeof options,
                                .limit_bytes = 12 * MIB,
                                .reserve_bytes = seed & 1 ? 0 : MIB};
    gpu.fail_call = kind == DEVICE_CALL ? nth : 0;
    wspi_fail_allocation(kind == BOOKKEEPING ? nth : 0);
    wsp_status status = wsp_shared_create(device, &options, &w.shared);
    wsp_device_close(device);
    if (status)
        CHECK(!w.shared && !gpu.state && *wsp_last_error());
    else
        workload_run(&w, 900);
    bool happened = kind == BOOKKEEPING ? !wspi_fail_allocation(0) : gpu.fallible_calls >= nth;
    gpu.fail_call = 0;
    if (!status)
        check_and_close(&w);
    return happened;
}

static void sweep(uint64_t seed, bool host, failure_kind kind) {
    size_t nth = 1;
    while (run_with_failure(seed, host, kind, nth))
        nth++;
    CHECK_LE(10, nth);
}

TEST(any_one_device_call_may_fail_across_streams_and_graphs) {
    for (uint64_t seed = 0; seed < 5; seed++)
        sweep(seed, false, DEVICE_CALL);
}

TEST(any_one_bookkeeping_allocation_may_fail_across_streams_and_graphs) {
    for (uint64_t seed = 0; seed < 3; seed++)
        sweep(seed, false, BOOKKEEPING);
}

TEST(any_one_bookkeeping_allocation_may_fail_on_the_host) {
    sweep(1, true, BOOKKEEPING);
}

static void *fail_first_request(void *shared) {
    wspi_fail_allocation(1);
    void *ptr = wsp_shared_alloc(shared, 1, NULL);
    CHECK_EQ(wspi_fail_allocation(0), 0);
    CHECK(ptr || check_error_has("out of host memory"));
    CHECK_OK(wsp_shared_free(shared, ptr));
    return take_and_free(shared, 1, NULL);
}

TEST(a_thread_whose_record_cannot_be_made_can_try_again) {
    wsp_shared *shared = host_shared();
    on_new_thread(fail_first_request, shared);
    CHECK_OK(wsp_shared_destroy(shared));
}

static void *free_without_allocating(void *user) {
    workload *w = user;
    size_t calls = w->gpu->calls;
    wspi_fail_allocation(1);
    for (size_t i = 0; i < WORKLOAD_BUFFERS; i++) {
        CHECK_OK(wsp_shared_free(w->shared, w->buffers[i].ptr));
        w->buffers[i].ptr = NULL;
    }
    CHECK_EQ(wspi_fail_allocation(0), 1);
    CHECK_EQ(w->gpu->calls, calls);
    return NULL;
}

TEST(a_free_never_allocates_or_calls_the_driver_even_in_a_capture) {
    for (uint64_t seed = 0; seed < 20; seed++) {
        async_device gpu = device_for(seed);
        workload w = {.seed = seed, .gpu = &gpu, .eventful = true};
        w.shared = shared_on(async_device_open(&gpu), 0);
        workload_run(&w, 1000);
        wsp_graph *graph = NULL;
        if (seed % 3 == 0)
            CHECK_OK(wsp_shared_capture_begin(w.shared, w.streams[0], &graph));
        on_new_thread(free_without_allocating, &w);
        CHECK_OK(wsp_graph_release(graph));
        check_and_close(&w);
    }
}
