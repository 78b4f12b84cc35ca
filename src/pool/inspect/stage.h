/* The inspect stage of one pool, as far as a wsp_shared needs it for its lanes. */
#ifndef WSPI_STAGE_H
#define WSPI_STAGE_H

#include "pool/inspect/ledger.h"
#include "pool/pool.h"

struct wspi_inspect {
    struct wspi_guard *guard; /* or NULL */
    wspi_ledger *ledger;      /* or NULL */
    bool borrowed;            /* the ledger is a wsp_shared's, which reports the steps */
    bool tracking;            /* the ledger stays when its observer goes */
    void *resizing;           /* the buffer that the current request is to replace, or NULL */
};

/* The new buffer of a resize that moves `ptr`: checks the old one first, and takes its name. */
void *wspi_inspect_successor(wsp_pool *pool, void *ptr, const wspi_request *request);

/* Enters the pool's live buffers. */
wsp_status wspi_inspect_adopt(wsp_pool *pool, wspi_ledger *ledger);

/* From now on the pool reports to `ledger`, which stays the caller's. */
wsp_status wspi_inspect_join(wsp_pool *pool, wspi_ledger *ledger);

/* Drops the pool's ledger, and the whole stage if nothing else needs it. */
void wspi_inspect_leave(wsp_pool *pool);

/* The failure of asking for the peak of a pool that does not track. */
wsp_status wspi_inspect_untracked(void);

#endif
