#include "bench.h"

void *empty_alloc(size_t bytes) {
    static char anything;
    (void)bytes;
    return &anything;
}

void empty_free(void *ptr) {
    (void)ptr;
}
