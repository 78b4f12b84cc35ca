/* What the parts of the measuring program share. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include "workload.h"

#include <wspool/wspool.h>

typedef enum {
    USE_MALLOC,
    USE_LOADED, /* a peer that exports no malloc */
    USE_EMPTY,
    USE_POOL,
    USE_SHARED
} entry_points;

typedef struct {
    entry_points use;
    uint32_t flags; /* WSP_POOL_* */
    bool marks;     /* calls wsp_step */
    void *(*loaded_alloc)(size_t);
    void (*loaded_free)(void *);
    wsp_pool *pool;
    wsp_shared *shared;
} allocator;

/* `spec` is "empty", "malloc=LIBRARY", "mi_malloc=LIBRARY", or "pool=LIBRARY" or
 * "shared=LIBRARY" with any of "+no-learning" and "+no-marks" before the "=". Exits unless
 * the path of the library that will serve the calls contains LIBRARY. */
allocator allocator_choose(const char *spec);

/* Make and destroy the pool, if it has one. A NULL device is the host. */
void allocator_start(allocator *with, wsp_device *device);
void allocator_stop(allocator *with);
wsp_stats allocator_stats(const allocator *with);

/* Makes calls `from` to `to`, exclusive. `touch` writes to every page of each new buffer. */
void replay(const allocator *with, const workload *work, size_t from, size_t to, void **slots,
            bool touch);

/* Frees what a whole replay left live. */
void free_survivors(const allocator *with, const workload *work, void **slots);

/* Two calls that do nothing, in a shared library of their own. */
void *empty_alloc(size_t bytes);
void empty_free(void *ptr);

void measure_interfaces(allocator *with);

/* One line of output, for run.py. */
void print_figure(const char *row, const char *figure, double value);
double now_ns(void);
void *zeroed_array(size_t count, size_t size);
__attribute__((noreturn)) void die(const char *format, ...) WSP_PRINTF(1);

/* Exits with the library's message unless `ok`. */
void require(bool ok);

#endif
