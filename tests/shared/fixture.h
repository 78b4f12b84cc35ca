/* What the tests of wsp_shared have in common. */
#ifndef SHARED_FIXTURE_H
#define SHARED_FIXTURE_H

#include "counting_device.h"

#include <wspool/streams.h>

/* Takes over the caller's reference to the device. */
wsp_shared *shared_on(wsp_device *device, size_t limit_bytes);
wsp_shared *host_shared(void);
wsp_stats shared_stats(wsp_shared *shared);

/* Takes a buffer, which must succeed, and frees it. Returns where it was. */
void *take_and_free(wsp_shared *shared, size_t bytes, void *stream);

pthread_t start(void *(*run)(void *), void *argument);
void *finish(pthread_t thread);

static inline void *on_new_thread(void *(*run)(void *), void *argument) {
    return finish(start(run, argument));
}

static inline bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

#endif
