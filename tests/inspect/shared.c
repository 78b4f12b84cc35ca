#include "base/base.h"
#include "subject.h"

static wsp_shared *host_shared_with(uint32_t flags) {
    wsp_pool_options options = {.struct_size = sizeof options, .flags = flags};
    wsp_device *host;
    wsp_shared *shared;
    CHECK_OK(wsp_device_open("host-small-pages", &host));
    CHECK_OK(wsp_shared_create(host, &options, &shared));
    wsp_device_close(host);
    return shared;
}

typedef struct {
    wsp_shared *shared;
    size_t bytes;
    const char *name;
} order;

static void *fill_order(void *user) {
    const order *wanted = user;
    return wsp_shared_alloc_with(wanted->shared, wanted->bytes, NULL, 0, 0, wanted->name);
}

static void *from_other_thread(wsp_shared *shared, size_t bytes, const char *name) {
    pthread_t thread;
    void *ptr;
    CHECK(!pthread_create(&thread, NULL, fill_order, &(order){shared, bytes, name}));
    CHECK(!pthread_join(thread, &ptr));
    return ptr;
}

TEST(the_peak_is_one_moment_over_all_threads) {
    wsp_shared *shared = host_shared_with(WSP_POOL_TRACK);
    CHECK_LIST(wsp_shared_list_peak, shared, "");
    CHECK_OK(wsp_shared_free(shared, fill_order(&(order){shared, 900, "alone"})));
    void *mine = fill_order(&(order){shared, 500, "mine"});
    CHECK_OK(wsp_shared_free(shared, from_other_thread(shared, 600, "theirs")));
    CHECK_LIST(wsp_shared_list_peak, shared, "theirs:600 mine:500");
    CHECK_LIST(wsp_shared_list_live, shared, "mine:500");
    CHECK_FAILS(wsp_shared_destroy(shared), WSP_E_IN_USE, "mine (500 B)");
    CHECK_OK(wsp_shared_free(shared, mine));
    CHECK_OK(wsp_shared_destroy(shared));
}

TEST(a_first_name_tracks_the_older_buffers_of_every_thread) {
    wsp_shared *shared = host_shared_with(0);
    void *mine = wsp_shared_alloc(shared, 30, NULL), *theirs = from_other_thread(shared, 20, NULL);
    CHECK_OK(wsp_shared_free(shared, from_other_thread(shared, 99, NULL)));
    CHECK_FAILS(wsp_shared_list_peak(shared, note_buffer, NULL), WSP_E_INVALID, "WSP_POOL_TRACK");
    CHECK_LIST(wsp_shared_list_live, shared, ":30 :20");
    CHECK_OK(wsp_shared_free(shared, fill_order(&(order){shared, 10, "first"})));
    CHECK_OK(wsp_shared_free(shared, mine));
    CHECK_OK(wsp_shared_free(shared, theirs));
    CHECK_LIST(wsp_shared_list_peak, shared, ":30 :20 first:10");
    CHECK_OK(wsp_shared_destroy(shared));
}

TEST(a_free_from_another_thread_is_seen_at_once_and_a_step_only_once) {
    wsp_shared *shared = host_shared_with(0);
    notes seen = {""};
    CHECK_OK(wsp_shared_observe(shared, note_event, &seen));
    CHECK_FAILS(wsp_shared_observe(shared, note_event, NULL), WSP_E_IN_USE, "an observer");
    void *mine = wsp_shared_alloc(shared, 1, NULL);
    CHECK_OK(wsp_shared_free(shared, from_other_thread(shared, 2, NULL)));
    CHECK_OK(wsp_shared_step(shared));
    CHECK_OK(wsp_shared_observe(shared, NULL, NULL));
    CHECK_OK(wsp_shared_free(shared, mine));
    CHECK_NOTES(seen, "+:1 +:2 -:2 step:0");
    CHECK_EQ(wsp_shared_list_peak(shared, note_buffer, NULL), WSP_E_INVALID);
    CHECK_OK(wsp_shared_destroy(shared));
}

static void *churn(void *shared) {
    for (size_t i = 0; i < 2000; i++) {
        void *ptr = wsp_shared_alloc(shared, 1 + i % 300, NULL);
        CHECK(ptr);
        CHECK_OK(wsp_shared_free(shared, ptr));
    }
    return NULL;
}

static void count_event(void *user, const wsp_event *event) {
    *(long *)user += event->kind == WSP_EVENT_ALLOC ? 1 : -1;
}

TEST(observers_come_and_go_while_threads_allocate) {
    wsp_shared *shared = host_shared_with(0);
    pthread_t threads[3];
    for (size_t i = 0; i < 3; i++)
        CHECK(!pthread_create(&threads[i], NULL, churn, shared));
    for (int round = 0; round < 100; round++) {
        long balance = 0;
        totals peak = {0};
        CHECK_OK(wsp_shared_observe(shared, count_event, &balance));
        CHECK_OK(wsp_shared_check(shared));
        CHECK_OK(wsp_shared_list_peak(shared, add_to_totals, &peak));
        CHECK_OK(wsp_shared_observe(shared, NULL, NULL));
        CHECK(balance >= -3 && balance <= 3 && peak.count <= 3);
    }
    for (size_t i = 0; i < 3; i++)
        CHECK(!pthread_join(threads[i], NULL));
    CHECK_OK(wsp_shared_destroy(shared));
}

TEST(checked_mode_watches_the_buffers_of_every_thread) {
    wsp_shared *shared = host_shared_with(WSP_POOL_CHECKED);
    char *ptr = from_other_thread(shared, 10, "theirs");
    scribble(ptr, 10);
    CHECK_FAILS(wsp_shared_check(shared), WSP_E_CORRUPT, "byte 10 of theirs");
    scribble(ptr, 11);
    CHECK_FAILS(wsp_shared_free(shared, ptr), WSP_E_CORRUPT, "byte 11 of theirs");
    CHECK_OK(wsp_shared_free(shared, ptr));
    CHECK_EQ(wsp_shared_free(shared, ptr), WSP_E_UNKNOWN_POINTER);
    CHECK_OK(wsp_shared_destroy(shared));
}

TEST(tracking_starts_for_all_threads_or_for_none) {
    size_t nth = 0;
    for (bool failed = true; failed;) {
        wsp_shared *shared = host_shared_with(0);
        void *mine = wsp_shared_alloc(shared, 3, NULL);
        void *theirs = from_other_thread(shared, 2, NULL);
        wspi_fail_allocation(++nth);
        void *first = fill_order(&(order){shared, 1, "first"});
        failed = wspi_fail_allocation(0) == 0;
        CHECK(first || wsp_last_status() == WSP_E_OUT_OF_MEMORY);
        CHECK_OK(wsp_shared_free(shared, first));
        CHECK_LIST(wsp_shared_list_live, shared, ":3 :2");
        CHECK_OK(wsp_shared_free(shared, mine));
        CHECK_OK(wsp_shared_free(shared, theirs));
        CHECK_LIST(wsp_shared_list_live, shared, "");
        CHECK_OK(wsp_shared_destroy(shared));
    }
    CHECK(nth > 3);
}
