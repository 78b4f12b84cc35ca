/* Workspace: one object for a device type, with a pool for each device id.
 *
 * A workspace has one caller at a time and takes no lock; wsp_workspace_default serves threads. */
#ifndef WSPOOL_WORKSPACE_H
#define WSPOOL_WORKSPACE_H

#include <wspool/wspool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct wsp_workspace wsp_workspace;

/* Device ids run from 0 to this. */
#define WSP_MAX_DEVICE_ID 1023

/* `device_type` is a device's name without its index, such as "cuda". "host" serves every id.
 * No device is opened until its id is used. `options` (or NULL) is copied, for each pool. */
WSP_API wsp_status wsp_workspace_create(const char *device_type, const wsp_pool_options *options,
                                        wsp_workspace **out);

/* Gives the workspace a reference to the device with this id, or sets an error. */
typedef wsp_status (*wsp_open_device_fn)(void *user, int device_id, wsp_device **out);

/* The same over the caller's own devices. */
WSP_API wsp_status wsp_workspace_create_custom(wsp_open_device_fn open_device, void *user,
                                               const wsp_pool_options *options,
                                               wsp_workspace **out);

/* The thread-local default for a device type, or NULL. The handle lasts as long as the process,
 * and any thread may use it at any time: each gets pools of its own, released when it exits. So
 * free a buffer on the thread that took it. */
WSP_API wsp_workspace *wsp_workspace_default(const char *device_type);

/* wsp_workspace_release, then frees the workspace. NULL is a no-op; a default is WSP_E_INVALID. */
WSP_API wsp_status wsp_workspace_destroy(wsp_workspace *workspace);

/* As wsp_alloc and wsp_free, on the pool of that device. */
WSP_API void *wsp_workspace_alloc(wsp_workspace *workspace, int device_id, size_t bytes);
WSP_API wsp_status wsp_workspace_free(wsp_workspace *workspace, int device_id, void *ptr);

/* That pool, for statistics, steps, limits and aligned buffers, or NULL. Borrowed: valid until
 * the workspace is released. */
WSP_API wsp_pool *wsp_workspace_pool(wsp_workspace *workspace, int device_id);

/* Destroys all the pools; the next request makes a new one. WSP_E_IN_USE, and no change, while
 * any buffer is live. */
WSP_API wsp_status wsp_workspace_release(wsp_workspace *workspace);

#ifdef __cplusplus
}
#endif
#endif
