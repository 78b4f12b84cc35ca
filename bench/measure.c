/* Measures one allocator in one process, and prints figures for run.py to tabulate.
 *
 *     bench_measure MODE ALLOCATOR [WORKLOAD]
 *
 * bench.h names the allocators, workload.h the workloads, and `modes` below the modes. */
#include "bench.h"
#include "policy.h"

#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("bench_measure: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

void require(bool ok) {
    if (!ok)
        die("%s", wsp_last_error());
}

void *zeroed_array(size_t count, size_t size) {
    void *array = calloc(count + 1, size);
    if (!array)
        die("out of memory");
    return array;
}

double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

void print_figure(const char *row, const char *figure, double value) {
    printf("%s\t%s\t%.9g\n", row, figure, value);
}

typedef struct {
    const char *name;
    allocator with;
    workload work;
    void **slots;
} job;

static double page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)(usage.ru_minflt + usage.ru_majflt);
}

static double timed_calls(const job *run, size_t from, size_t to, bool touch) {
    double start = now_ns();
    replay(&run->with, &run->work, from, to, run->slots, touch);
    return now_ns() - start;
}

static void finish(job *run) {
    free_survivors(&run->with, &run->work, run->slots);
    allocator_stop(&run->with);
}

/* Each replay has a new pool, so a plan is only ever learned from the cold part. A peer keeps
 * its caches from one replay to the next. */
static void measure_time(job *run) {
    const workload *work = &run->work;
    double best = INFINITY, deadline = now_ns() + 20e6;
    uint64_t planned = 0;
    for (int replays = 0; replays < 2 || (replays < 50 && now_ns() < deadline); replays++) {
        allocator_start(&run->with, NULL);
        replay(&run->with, work, 0, work->warm_start, run->slots, false);
        planned = allocator_stats(&run->with).plan_hits;
        best = fmin(best, timed_calls(run, work->warm_start, work->count, false));
        planned = allocator_stats(&run->with).plan_hits - planned;
        finish(run);
    }
    print_figure(run->name, "ns", best / (double)work->warm_allocations);
    print_figure(run->name, "planned", (double)planned / (double)work->warm_allocations);
}

static size_t end_of_step(const workload *work, size_t at) {
    while (at < work->count && work->calls[at++].kind != CALL_STEP) {
    }
    return at;
}

/* A peer that still takes 0.15 s for the third step of a repeating trace would need most of the
 * benchmark's time, so that step stands for the warm ones. */
static void measure_touch(job *run) {
    const workload *work = &run->work;
    bool may_stop = work->repeats && (run->with.use == USE_MALLOC || run->with.use == USE_LOADED);
    double total_ns = 0, total_faults = 0, measured = 0;
    allocator_start(&run->with, NULL);
    bool stopped = false;
    for (size_t at = 0, end, step = 1; at < work->count && !stopped; at = end, step++) {
        end = end_of_step(work, at);
        double faults = page_faults(), elapsed = timed_calls(run, at, end, true);
        stopped = may_stop && step == 3 && at < work->warm_start && elapsed > 150e6;
        if (stopped || at >= work->warm_start) {
            total_faults += page_faults() - faults;
            total_ns += elapsed;
            measured++;
        }
    }
    print_figure(run->name, "ms", total_ns / 1e6 / measured);
    print_figure(run->name, "faults", total_faults / measured);
    print_figure(run->name, "stopped", stopped);
}

/* A device that can only allocate and free. Its regions are never adjacent. */
typedef struct {
    uintptr_t next;
    uint64_t held_bytes, peak_bytes, calls;
} plain_device;

static void *plain_alloc(void *context, size_t bytes, size_t alignment) {
    plain_device *device = context;
    uintptr_t address = (device->next + 4096 + alignment - 1) & ~(uintptr_t)(alignment - 1);
    device->next = address + bytes;
    device->calls++;
    device->held_bytes += bytes;
    if (device->held_bytes > device->peak_bytes)
        device->peak_bytes = device->held_bytes;
    return (void *)address;
}

static void plain_free(void *context, void *ptr, size_t bytes) {
    plain_device *device = context;
    (void)ptr;
    device->calls++;
    device->held_bytes -= bytes;
}

static void print_held(const job *run, uint64_t warm_bytes, uint64_t ever_bytes, uint64_t calls) {
    print_figure(run->name, "held", (double)warm_bytes / (double)run->work.peak_live_bytes);
    print_figure(run->name, "tight", (double)warm_bytes / (double)run->work.warm_peak_live_bytes);
    print_figure(run->name, "ever", (double)ever_bytes / (double)run->work.peak_live_bytes);
    print_figure(run->name, "calls", (double)calls);
}

static void measure_held(job *run) {
    plain_device plain = {0};
    wsp_device_ops ops = {
        .struct_size = sizeof ops, .context = &plain, .alloc = plain_alloc, .free = plain_free};
    wsp_device *device;
    require(wsp_device_custom(&ops, &device) == WSP_OK);
    allocator_start(&run->with, device);
    replay(&run->with, &run->work, 0, run->work.warm_start, run->slots, false);
    plain_device cold = plain;
    plain.peak_bytes = plain.held_bytes;
    replay(&run->with, &run->work, run->work.warm_start, run->work.count, run->slots, false);
    uint64_t ever = cold.peak_bytes > plain.peak_bytes ? cold.peak_bytes : plain.peak_bytes;
    print_held(run, plain.peak_bytes, ever, plain.calls - cold.calls);
    finish(run);
    wsp_device_close(device);
}

static void measure_policies(job *run) {
    uint32_t *handles = zeroed_array(run->work.slots, sizeof *handles);
    for (policy_kind kind = 0; kind < POLICY_COUNT; kind++) {
        policy *pool = policy_create(kind);
        if (!pool)
            die("out of memory");
        uint64_t cold_calls = 0;
        for (size_t i = 0; i < run->work.count; i++) {
            call next = run->work.calls[i];
            if (i == run->work.warm_start)
                cold_calls = policy_used(pool).device_calls;
            if (next.kind == CALL_FREE)
                policy_free(pool, handles[next.slot]);
            if (next.kind == CALL_ALLOC)
                handles[next.slot] = policy_alloc(pool, next.bytes);
            if (next.kind == CALL_ALLOC && !handles[next.slot])
                die("out of memory");
        }
        policy_usage used = policy_used(pool);
        printf("column\t%s\n", policy_name(kind));
        print_held(run, used.held_bytes, used.held_bytes, used.device_calls - cold_calls);
        policy_destroy(pool);
    }
    free(handles);
}

static void measure_pause(job *run) {
    double longest = 0;
    allocator_start(&run->with, NULL);
    for (size_t at = 0, end; at < run->work.count; at = end) {
        end = end_of_step(&run->work, at);
        longest = fmax(longest, timed_calls(run, at, end, false));
    }
    print_figure(run->name, "ms", longest / 1e6);
    print_figure(run->name, "plans", (double)allocator_stats(&run->with).plans_built);
    finish(run);
}

enum {
    MAX_THREADS = 2,
    THREAD_PASSES = 100,
    THREAD_ROUNDS = 41
};

typedef struct {
    const job *run;
    pthread_barrier_t *warm;
    double start, end;
} worker;

/* The warm part of the workload must leave live what it found live. */
static void *run_worker(void *argument) {
    worker *self = argument;
    const workload *work = &self->run->work;
    void **slots = zeroed_array(work->slots + 64, sizeof *slots);
    replay(&self->run->with, work, 0, work->count, slots, false);
    pthread_barrier_wait(self->warm);
    self->start = now_ns();
    for (int pass = 0; pass < THREAD_PASSES; pass++)
        replay(&self->run->with, work, work->warm_start, work->count, slots, false);
    self->end = now_ns();
    free_survivors(&self->run->with, work, slots);
    free(slots);
    return NULL;
}

static double ns_per_pair_on_threads(job *run, unsigned count) {
    pthread_barrier_t warm;
    pthread_t threads[MAX_THREADS];
    worker workers[MAX_THREADS];
    pthread_barrier_init(&warm, NULL, count);
    allocator_start(&run->with, NULL);
    for (unsigned i = 0; i < count; i++) {
        workers[i] = (worker){.run = run, .warm = &warm};
        if (pthread_create(&threads[i], NULL, run_worker, &workers[i]))
            die("cannot start a thread");
    }
    double start = INFINITY, end = 0;
    for (unsigned i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        start = fmin(start, workers[i].start);
        end = fmax(end, workers[i].end);
    }
    allocator_stop(&run->with);
    pthread_barrier_destroy(&warm);
    return (end - start) / ((double)run->work.warm_allocations * THREAD_PASSES * count);
}

typedef struct {
    double one, two;
} thread_round;

static int by_gain(const void *a, const void *b) {
    const thread_round *left = a, *right = b;
    double difference = left->one / left->two - right->one / right->two;
    return (difference > 0) - (difference < 0);
}

/* A virtual core's speed can halve from one second to the next, so only neighbouring runs compare.
 */
static void measure_threads(job *run) {
    thread_round rounds[THREAD_ROUNDS];
    for (size_t i = 0; i < THREAD_ROUNDS; i++) {
        rounds[i].one = ns_per_pair_on_threads(run, 1);
        rounds[i].two = ns_per_pair_on_threads(run, 2);
    }
    qsort(rounds, THREAD_ROUNDS, sizeof *rounds, by_gain);
    print_figure(run->name, "one", rounds[THREAD_ROUNDS / 2].one);
    print_figure(run->name, "two", rounds[THREAD_ROUNDS / 2].two);
}

static void describe(job *run) {
    print_figure(run->name, "repeats", run->work.repeats);
    print_figure(run->name, "warm steps", (double)run->work.warm_steps);
    print_figure(run->name, "warm allocations", (double)run->work.warm_allocations);
}

static void measure_calls(job *run) {
    measure_interfaces(&run->with);
}

static const struct {
    const char *name;
    void (*measure)(job *);
} modes[] = {{"time", measure_time},   {"touch", measure_touch},
             {"held", measure_held},   {"policies", measure_policies},
             {"pause", measure_pause}, {"threads", measure_threads},
             {"describe", describe},   {"interfaces", measure_calls}};

int main(int argc, char **argv) {
    if (argc < 3 || argc > 4)
        die("usage: bench_measure MODE ALLOCATOR [WORKLOAD]");
    size_t mode = 0;
    while (strcmp(modes[mode].name, argv[1]) != 0)
        if (++mode == sizeof modes / sizeof *modes)
            die("unknown mode %s", argv[1]);
    static job run;
    run.name = argc == 4 ? argv[3] : "decode";
    run.with = allocator_choose(argv[2]);
    run.work = workload_open(run.name);
    run.slots = zeroed_array(run.work.slots, sizeof *run.slots);
    modes[mode].measure(&run);
    return 0;
}
