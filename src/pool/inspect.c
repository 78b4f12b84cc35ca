/* No inspection yet. */
#include "pool/pool.h"
#pragma GCC diagnostic ignored "-Wunused-parameter"
wsp_status wspi_inspect_start(wsp_pool *pool) { return WSP_OK; }
void wspi_inspect_destroy(wsp_pool *pool) {}
void *wspi_inspect_alloc(wsp_pool *pool, const wspi_request *request) { return wspi_inner_alloc(pool, request); }
wsp_status wspi_inspect_free(wsp_pool *pool, void *ptr) { return wspi_inner_free(pool, ptr); }
wsp_status wspi_inspect_size(wsp_pool *pool, const void *ptr, size_t *bytes) { return wspi_inner_size(pool, ptr, bytes); }
void wspi_inspect_step(wsp_pool *pool) {}
bool wspi_inspect_flush(wsp_pool *pool) { return false; }
void wspi_inspect_stats(wsp_pool *pool, wsp_stats *stats) {}
void wspi_inspect_name_leaks(wsp_pool *pool) {}
