/* Name scopes. The storage is fixed, so that a push cannot run out of memory and a thread that
 * ends leaves nothing behind. */
#include "pool/inspect/ledger.h"

#include <string.h>

#define SCOPE_MAX_DEPTH 64
#define SCOPE_MAX_CHARS 1023

static _Thread_local struct {
    unsigned depth;
    uint16_t ends[SCOPE_MAX_DEPTH + 1]; /* the length of the path at each depth */
    char path[SCOPE_MAX_CHARS];
} scopes;

const char *wspi_scope_path(size_t *length) {
    *length = scopes.ends[scopes.depth];
    return scopes.path;
}

wsp_status wsp_scope_push(const char *name) {
    if (!name)
        return WSPI_NULL_ARGUMENT("name");
    size_t end = scopes.ends[scopes.depth], length = strlen(name);
    bool slash = end && length;
    if (scopes.depth == SCOPE_MAX_DEPTH)
        return WSPI_FAIL(WSP_E_INVALID, "cannot enter scope \"%.64s\": %d are open already", name,
                         SCOPE_MAX_DEPTH);
    if (end + slash + length > SCOPE_MAX_CHARS)
        return WSPI_FAIL(WSP_E_INVALID,
                         "cannot enter scope \"%.64s\": the path would be longer than %d bytes",
                         name, SCOPE_MAX_CHARS);
    if (slash)
        scopes.path[end++] = '/';
    while (*name)
        scopes.path[end++] = *name++;
    scopes.ends[++scopes.depth] = (uint16_t)end;
    return WSP_OK;
}

wsp_status wsp_scope_pop(void) {
    if (!scopes.depth)
        return WSPI_FAIL(WSP_E_INVALID, "wsp_scope_pop: this thread has no open scope");
    scopes.depth--;
    return WSP_OK;
}
