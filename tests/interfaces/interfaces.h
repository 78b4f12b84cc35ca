/* The four interfaces behind one table, so that one test covers them all. */
#ifndef INTERFACES_H
#define INTERFACES_H

#include "check.h"

typedef struct {
    const char *name;
    size_t most_live; /* how many buffers may be live at once */
    bool any_order;   /* or else only the newest may be freed */
    size_t alignment; /* that it promises */

    /* One is open at a time. `open` takes over the reference to the device, and `close` must
     * follow it even if it fails. */
    wsp_status (*open)(wsp_device *device);
    void *(*alloc)(size_t bytes);
    wsp_status (*free)(void *ptr);
    wsp_status (*close)(void);
} interface;

enum {
    INTERFACE_COUNT = 4,
    MOST_LIVE = 32,
    STACK_BYTES = 48 << 20
};

extern const interface interfaces[INTERFACE_COUNT];

#endif
