/* No holds yet. */
#include "pool/pool.h"
#pragma GCC diagnostic ignored "-Wunused-parameter"
void wspi_holds_destroy(wsp_pool *pool) {}
void *wspi_holds_alloc(wsp_pool *pool, const wspi_request *request) { return NULL; }
wsp_status wspi_holds_free(wsp_pool *pool, void *ptr) { return WSP_E_UNKNOWN_POINTER; }
wsp_status wspi_holds_size(wsp_pool *pool, const void *ptr, size_t *bytes) { return WSP_E_UNKNOWN_POINTER; }
bool wspi_holds_flush(wsp_pool *pool) { return false; }
void wspi_holds_stats(wsp_pool *pool, wsp_stats *stats) {}
wsp_status wspi_holds_may_destroy(wsp_pool *pool) { return WSP_OK; }
