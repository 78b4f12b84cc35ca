/* Small blocks: malloc behind a few spare blocks of each size on each thread. NumPy's own handler
 * has such a cache, and without one a loop over tiny arrays runs 3% slower.
 *
 * Any block of malloc may be given to small_free, which asks malloc for its size. */
#ifndef WSPOOL_PYTHON_SMALL_H
#define WSPOOL_PYTHON_SMALL_H

#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

#define SMALL_BYTES 1024
#define SMALL_SPARES 7

/* A block of class c has room for 16 c + 8 bytes, which are the sizes that glibc hands out. */
#define SMALL_CLASSES (SMALL_BYTES / 16 + 1)

typedef struct {
    size_t count;
    void *blocks[SMALL_SPARES];
} small_bin;

static _Thread_local small_bin *small_bins;
static pthread_key_t small_key;
static bool small_key_exists;

static void small_end_thread(void *ended) {
    small_bin *bins = ended;
    small_bins = NULL;
    for (size_t size_class = 0; size_class < SMALL_CLASSES; size_class++)
        while (bins[size_class].count)
            free(bins[size_class].blocks[--bins[size_class].count]);
    free(bins);
}

__attribute__((constructor)) static void small_start(void) {
    small_key_exists = pthread_key_create(&small_key, small_end_thread) == 0;
}

static __attribute__((noinline)) void *small_alloc_fresh(size_t size_class) {
    if (!small_bins && small_key_exists) {
        small_bin *bins = calloc(SMALL_CLASSES, sizeof *bins);
        if (bins && pthread_setspecific(small_key, bins) == 0)
            small_bins = bins;
        else
            free(bins);
    }
    return malloc(16 * size_class + 8);
}

/* For less than SMALL_BYTES. */
static inline void *small_alloc(size_t bytes) {
    size_t size_class = bytes <= 24 ? 1 : (bytes + 7) / 16;
    small_bin *bins = small_bins;
    if (bins && bins[size_class].count)
        return bins[size_class].blocks[--bins[size_class].count];
    return small_alloc_fresh(size_class);
}

static inline void small_free(void *ptr) {
    size_t size_class = (malloc_usable_size(ptr) - 8) / 16; /* huge for NULL */
    small_bin *bins = small_bins;
    if (bins && size_class < SMALL_CLASSES && bins[size_class].count < SMALL_SPARES)
        bins[size_class].blocks[bins[size_class].count++] = ptr;
    else
        free(ptr);
}

#endif
