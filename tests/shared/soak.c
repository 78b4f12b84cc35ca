/* Mixed calls on several threads, in rounds of new threads. Memory must stay flat.
 * WSPOOL_SOAK_CALLS sets the number of calls on the host; the simulated device gets a twentieth. */
#include "workload.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <wspool/inspect.h>

#define THREADS 4
#define ROUNDS 20

static uint64_t calls_per_round;

static void *run_round(void *user) {
    workload *w = user;
    workload_run(w, w->calls + calls_per_round);
    return NULL;
}

static uint64_t peak_resident_bytes(void) {
    struct rusage usage;
    CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
    return (uint64_t)usage.ru_maxrss * KIB;
}

static void soak(wsp_shared *shared, async_device *gpu, uint64_t share) {
    const char *setting = getenv("WSPOOL_SOAK_CALLS");
    calls_per_round = (setting ? strtoull(setting, NULL, 10) : 600000) / share / THREADS / ROUNDS;
    workload_mailbox mailbox = {.mutex = PTHREAD_MUTEX_INITIALIZER};
    workload loads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        loads[i] = (workload){.shared = shared, .seed = i, .gpu = gpu, .mailbox = &mailbox};

    struct {
        uint64_t held, bookkeeping, resident;
    } most = {0}, first_half = {0};
    for (int round = 1; round <= ROUNDS; round++) {
        pthread_t threads[THREADS];
        uint64_t calls = 0;
        for (size_t i = 0; i < THREADS; i++)
            threads[i] = start(run_round, &loads[i]);
        for (size_t i = 0; i < THREADS; i++) {
            finish(threads[i]);
            CHECK_EQ(loads[i].failures, 0);
            calls += loads[i].calls;
        }
        CHECK_OK(wsp_shared_check(shared));
        wsp_stats stats = shared_stats(shared);
        most.held = stats.peak_held_bytes;
        most.resident = peak_resident_bytes();
        if (stats.bookkeeping_bytes > most.bookkeeping)
            most.bookkeeping = stats.bookkeeping_bytes;
        if (round == ROUNDS / 2)
            first_half = most;
        if (setting)
            printf("%11.0f calls: at most %6.1f MiB held, %5.1f MiB of records, %6.1f MiB "
                   "resident\n",
                   (double)calls, (double)most.held / MIB, (double)most.bookkeeping / MIB,
                   (double)most.resident / MIB);
    }
    /* A short run is still warming up, and a sanitizer's own memory grows. */
    uint64_t slack = setting ? 8 * MIB : 48 * MIB;
    CHECK_LE(most.held, first_half.held * 5 / 4 + slack);
    CHECK_LE(most.bookkeeping, first_half.bookkeeping * 5 / 4 + slack);
    CHECK(!setting || most.resident <= first_half.resident * 5 / 4 + slack);

    for (size_t i = 0; i < THREADS; i++)
        workload_finish(&loads[i]);
    CHECK_OK(wsp_shared_trim(shared, 0));
    CHECK_EQ(shared_stats(shared).held_bytes, 0);
    CHECK_OK(wsp_shared_destroy(shared));
}

TEST(memory_stays_flat_on_the_simulated_device) {
    async_device gpu = {0};
    soak(shared_on(async_device_open(&gpu), 0), &gpu, 20);
}

TEST(memory_stays_flat_on_the_host) {
    soak(host_shared(), NULL, 1);
}
