#include "base/sanitize.h"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define RUNNING_ON_VALGRIND 0
#define VALGRIND_MAKE_MEM_NOACCESS(ptr, bytes) 0
#define VALGRIND_MAKE_MEM_UNDEFINED(ptr, bytes) 0
#define VALGRIND_MAKE_MEM_DEFINED(ptr, bytes) 0
#define VALGRIND_MALLOCLIKE_BLOCK(ptr, bytes, red_zone, zeroed) (void)(ptr), (void)(bytes)
#define VALGRIND_FREELIKE_BLOCK(ptr, red_zone) (void)(ptr)
#endif

/* Weak, so that they are NULL unless the program carries the ASan runtime. */
#define ASAN_HOOK __attribute__((weak, visibility("default")))
ASAN_HOOK void __asan_poison_memory_region(const volatile void *ptr, size_t bytes);
ASAN_HOOK void __asan_unpoison_memory_region(const volatile void *ptr, size_t bytes);

bool wspi_sanitizer_active(void) {
    return __asan_poison_memory_region || RUNNING_ON_VALGRIND;
}

void wspi_sanitizer_forbid(const void *ptr, size_t bytes) {
    if (__asan_poison_memory_region)
        __asan_poison_memory_region(ptr, bytes);
    (void)VALGRIND_MAKE_MEM_NOACCESS(ptr, bytes);
}

void wspi_sanitizer_allow(const void *ptr, size_t bytes) {
    if (__asan_unpoison_memory_region)
        __asan_unpoison_memory_region(ptr, bytes);
    (void)VALGRIND_MAKE_MEM_UNDEFINED(ptr, bytes);
}

void wspi_sanitizer_allow_reading(const void *ptr, size_t bytes) {
    wspi_sanitizer_allow(ptr, bytes);
    (void)VALGRIND_MAKE_MEM_DEFINED(ptr, bytes);
}

void wspi_sanitizer_block_begins(const void *ptr, size_t bytes) {
    VALGRIND_MALLOCLIKE_BLOCK(ptr, bytes, 0, 0);
}

void wspi_sanitizer_block_ends(const void *ptr) {
    VALGRIND_FREELIKE_BLOCK(ptr, 0);
}
