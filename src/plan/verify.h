/* The verifier, for callers that word their own messages. */
#ifndef WSPI_PLAN_VERIFY_H
#define WSPI_PLAN_VERIFY_H

#include "plan/plan.h"

/* Heights stay below this, so that they can be added and compared as signed numbers. */
#define WSPI_PLAN_MAX_BYTES ((uint64_t)INT64_MAX)
#define WSPI_PLAN_MAX_ITEMS ((size_t)1 << 28)

/* The items that a WSP_E_INVALID is about, or SIZE_MAX. `other` is set for an overlap. */
typedef struct {
    size_t item, other;
} wspi_plan_blame;

/* Checks every lifetime, and the places of all items or of the fixed ones only. */
wsp_status wspi_plan_check(const wspi_plan_item *items, size_t count, int64_t period,
                           bool only_fixed, wspi_plan_blame *blame);

#endif
