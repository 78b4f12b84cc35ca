/* No plan is learned yet: every call goes to the heap. */
#include "pool/learn.h"
#pragma GCC diagnostic ignored "-Wunused-parameter"
wsp_status wspi_learner_create(wsp_pool *pool) {
    return WSP_OK;
}
void wspi_learner_destroy(wsp_pool *pool) {}
bool wspi_learner_has_tape(const wsp_pool *pool) {
    return false;
}
bool wspi_learner_records(const wsp_pool *pool) {
    return false;
}
uint64_t wspi_learner_tick(wsp_pool *pool) {
    return UINT64_MAX;
}
void wspi_learner_step(wsp_pool *pool) {}
size_t wspi_learner_period(const wsp_pool *pool) {
    return 0;
}
void wspi_learner_stats(const wsp_pool *pool, wsp_stats *stats) {}
void wspi_follow_refresh(wsp_pool *pool) {}
bool wspi_follow_wrap(wsp_pool *pool) {
    return false;
}
void *wspi_follow_alloc(wsp_pool *pool, size_t bytes, size_t alignment) {
    return NULL;
}
bool wspi_follow_free(wsp_pool *pool, uintptr_t address) {
    return false;
}
bool wspi_follow_size(wsp_pool *pool, uintptr_t address, size_t *bytes) {
    return false;
}
void wspi_follow_each_live(wsp_pool *pool, wspi_live_fn visit, void *user) {}
const char *wspi_follow_check(wsp_pool *pool) {
    return NULL;
}
bool wspi_plan_yield(wsp_pool *pool) {
    return false;
}
bool wspi_plan_make_way(wsp_pool *pool, size_t size) {
    return false;
}
void wspi_record_alloc(wsp_pool *pool, size_t bytes, size_t alignment) {}
void wspi_record_free(wsp_pool *pool, size_t bytes, uint32_t born) {}
void wspi_record_resize(wsp_pool *pool, uint32_t born, size_t bytes) {}
const char *wsp_miss_text(wsp_miss miss) {
    return "none";
}
wsp_status wsp_save_plan(wsp_pool *pool, const char *path) {
    return WSPI_FAIL(WSP_E_UNSUPPORTED, "no plans yet");
}
wsp_status wsp_load_plan(wsp_pool *pool, const char *path) {
    return WSPI_FAIL(WSP_E_UNSUPPORTED, "no plans yet");
}
