/* Drivers across threads, forks and the end of the process. */
#include "child.h"
#include "vendors.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static wsp_shared *shared;
static void *buffer;

static void in_thread(void *(*run)(void *)) {
    pthread_t thread;
    CHECK_OK(pthread_create(&thread, NULL, run, NULL));
    CHECK_OK(pthread_join(thread, NULL));
}

/* ---- Teardown ---- */

static void clean_up_late(void) {
    size_t calls = fake->calls;
    wsp_device *device = NULL;
    CHECK_OK(wsp_shared_free(shared, buffer));
    CHECK_NULL(wsp_shared_alloc(shared, GIB, NULL), WSP_E_DEVICE, "exiting");
    CHECK_FAILS(try_open(0, &device), WSP_E_DEVICE, "exiting");
    CHECK_OK(wsp_shared_destroy(shared));
    CHECK_EQ(fake->calls, calls);
    _Exit(0); /* what the driver would have freed is no leak */
}

/* First in the file, because the children must be the first to start their drivers. */
ON_EACH_DRIVER(a_pool_that_outlives_its_driver_at_exit_never_calls_it) {
    pid_t child = fork();
    if (!child) {
        atexit(clean_up_late); /* so it runs after the driver's own handler */
        shared = shared_on(0);
        CHECK(buffer = wsp_shared_alloc(shared, 3 * MIB, NULL));
        fake->fill(NULL, buffer, 3 * MIB, 1);
        exit(1);
    }
    check_exits_cleanly(child);
}

ON_EACH_DRIVER(a_driver_that_has_shut_down_gives_an_error_and_no_crash) {
    wsp_pool *pool = pool_on(0, NULL);
    void *ptr = wsp_alloc(pool, MIB);
    fake->shut_down = true;
    CHECK_NULL(wsp_alloc(pool, 64 * MIB), WSP_E_DEVICE, "driver error");
    CHECK_OK(wsp_free(pool, ptr));
    fake->shut_down = false;
    CHECK_OK(wsp_pool_destroy(pool));
}

static void destroy_at_thread_exit(void *ptr) {
    CHECK_OK(wsp_shared_free(shared, ptr));
    CHECK_OK(wsp_shared_destroy(shared));
}

static pthread_key_t key;

static void *allocate_until_exit(void *unused) {
    CHECK_OK(pthread_setspecific(key, wsp_shared_alloc(shared, 3 * MIB, NULL)));
    return unused;
}

ON_EACH_DRIVER(a_thread_exit_destructor_may_free_and_destroy_after_the_device_is_closed) {
    shared = shared_on(1);
    CHECK_OK(pthread_key_create(&key, destroy_at_thread_exit));
    in_thread(allocate_until_exit);
    CHECK_OK(pthread_key_delete(key));
    CHECK_EQ(fake->held_bytes[1], 0);
}

/* ---- Threads and devices ---- */

static void *allocate_from_device_0(void *unused) {
    fake->set_device(0);
    CHECK(buffer = wsp_shared_alloc_with(shared, 3 * MIB, NULL, 0, WSP_ZEROED, NULL));
    CHECK_EQ(fake->get_device(), 0);
    return unused;
}

static void *free_with_no_device_set(void *unused) {
    CHECK_OK(wsp_shared_free(shared, buffer));
    CHECK_OK(wsp_shared_trim(shared, 0));
    /* HIP has no such state, and ACL no way back to it. */
    CHECK(strcmp(kind, "cuda") != 0 || fake->get_device() == -1);
    return unused;
}

ON_EACH_DRIVER(a_buffer_returns_to_its_device_from_any_thread_and_the_current_device_stays) {
    fake->set_device(0);
    shared = shared_on(1);
    in_thread(allocate_from_device_0);
    CHECK(fake->held_bytes[1] >= 3 * MIB && !fake->held_bytes[0]);
    in_thread(free_with_no_device_set);
    CHECK_EQ(fake->held_bytes[1], 0);
    CHECK_OK(wsp_shared_destroy(shared));
    CHECK_EQ(fake->get_device(), 0);
}

static atomic_bool stop;
static atomic_size_t rounds;

static void *churn(void *value) {
    void *stream = fake->stream_create(0);
    uint64_t seed = (uintptr_t)value;
    while (!atomic_load(&stop)) {
        size_t bytes = 1 + check_random(&seed) % (3 * MIB), used = bytes < 999 ? bytes : 999;
        void *ptr = wsp_shared_alloc(shared, bytes, stream);
        CHECK(ptr);
        fake->fill(stream, ptr, used, (uint8_t)(uintptr_t)value);
        CHECK(fake->holds(stream, ptr, used, (uint8_t)(uintptr_t)value));
        CHECK_OK(wsp_shared_free(shared, ptr));
        if (atomic_fetch_add(&rounds, 1) % 8 == 0)
            CHECK_OK(wsp_shared_trim(shared, 0));
    }
    return NULL;
}

static void while_threads_allocate(void (*run)(void)) {
    pthread_t threads[2];
    shared = shared_on(0);
    atomic_store(&stop, false);
    atomic_store(&rounds, 0);
    for (uintptr_t i = 0; i < 2; i++)
        CHECK_OK(pthread_create(&threads[i], NULL, churn, (void *)(i + 1)));
    while (atomic_load(&rounds) < 50)
        sched_yield();
    run();
    atomic_store(&stop, true);
    for (size_t i = 0; i < 2; i++)
        CHECK_OK(pthread_join(threads[i], NULL));
    CHECK_OK(wsp_shared_destroy(shared));
}

static void open_and_close(void) {
    for (int i = 0; i < 20; i++)
        CHECK_OK(wsp_pool_destroy(pool_on(i % 2, NULL)));
}

ON_EACH_DRIVER(threads_may_grow_trim_and_open_at_once) {
    while_threads_allocate(open_and_close);
}

/* ---- Fork ---- */

static void act_as_forked_child(void) {
    alarm(60); /* a deadlock must not hang the suite */
    wsp_device *device = NULL;
    CHECK_NULL(wsp_shared_alloc(shared, GIB, NULL), WSP_E_DEVICE, "fork");
    CHECK_FAILS(try_open(0, &device), WSP_E_DEVICE, "fork");
    CHECK_OK(wsp_shared_free(shared, buffer));

    wsp_shared *host = NULL;
    CHECK_OK(wsp_device_open("host", &device));
    CHECK_OK(wsp_shared_create(device, NULL, &host));
    void *ptr = wsp_shared_alloc(host, MIB, NULL);
    CHECK(ptr);
    memset(ptr, 1, MIB);
    _Exit(0);
}

static void fork_repeatedly(void) {
    CHECK(buffer = wsp_shared_alloc(shared, MIB, NULL));
    for (int i = 0; i < 5; i++) {
        pid_t child = fork();
        if (!child)
            act_as_forked_child();
        check_exits_cleanly(child);
    }
    CHECK_OK(wsp_shared_free(shared, buffer));
}

ON_EACH_DRIVER(a_forked_child_has_host_memory_and_a_clear_error_for_the_device) {
    while_threads_allocate(fork_repeatedly);
}
