#include "fixture.h"

wsp_shared *shared_on(wsp_device *device, size_t limit_bytes) {
    wsp_pool_options options = {.struct_size = sizeof options, .limit_bytes = limit_bytes};
    wsp_shared *shared = NULL;
    CHECK_OK(wsp_shared_create(device, &options, &shared));
    wsp_device_close(device);
    return shared;
}

wsp_shared *host_shared(void) {
    wsp_device *device = NULL;
    CHECK_OK(wsp_device_open("host", &device));
    return shared_on(device, 0);
}

wsp_stats shared_stats(wsp_shared *shared) {
    wsp_stats stats = {.struct_size = sizeof stats};
    CHECK_OK(wsp_shared_stats(shared, &stats));
    return stats;
}

void *take_and_free(wsp_shared *shared, size_t bytes, void *stream) {
    void *ptr = wsp_shared_alloc(shared, bytes, stream);
    CHECK(ptr);
    CHECK_OK(wsp_shared_free(shared, ptr));
    return ptr;
}

pthread_t start(void *(*run)(void *), void *argument) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

void *finish(pthread_t thread) {
    void *result = NULL;
    CHECK_EQ(pthread_join(thread, &result), 0);
    return result;
}
