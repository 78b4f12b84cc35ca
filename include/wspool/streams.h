/* Buffers that are used on several streams, and graphs that keep their addresses. */
#ifndef WSPOOL_STREAMS_H
#define WSPOOL_STREAMS_H

#include <wspool/wspool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Says that work on `stream` also uses this live buffer. Once freed, the buffer is not reused
 * until the work queued on `stream` before the free has ended. */
WSP_API wsp_status wsp_use_on_stream(wsp_pool *pool, void *ptr, void *stream);
WSP_API wsp_status wsp_shared_use_on_stream(wsp_shared *shared, void *ptr, void *stream);

/* Call before destroying a stream that the pool has seen: drivers hand the same handle to a
 * new stream while the old one's work is still queued. */
WSP_API wsp_status wsp_forget_stream(wsp_pool *pool, void *stream);
WSP_API wsp_status wsp_shared_forget_stream(wsp_shared *shared, void *stream);

/* The memory of one captured graph. */
typedef struct wsp_graph wsp_graph;

/* Call just before the driver's capture begins. Until wsp_capture_end, the stream's requests
 * come from memory of the graph's own, older buffers freed meanwhile are pinned, and the pool
 * makes no call that is illegal in a capture. */
WSP_API wsp_status wsp_capture_begin(wsp_pool *pool, wsp_graph **out);
WSP_API wsp_status wsp_shared_capture_begin(wsp_shared *shared, void *stream, wsp_graph **out);
WSP_API wsp_status wsp_capture_end(wsp_graph *graph);

/* Keeps an older live buffer that the graph uses from being reused, even once it is freed. */
WSP_API wsp_status wsp_graph_pin(wsp_graph *graph, void *ptr);

/* Call when the graph will not be launched again. Its buffers that are still live stay valid
 * until they are freed. NULL is a no-op. */
WSP_API wsp_status wsp_graph_release(wsp_graph *graph);

#ifdef __cplusplus
}
#endif
#endif
