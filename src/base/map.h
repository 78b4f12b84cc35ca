/* A hash table from one 64-bit number to another. All zero is an empty table. */
#ifndef WSPI_MAP_H
#define WSPI_MAP_H

#include "base/base.h"

typedef struct {
    uint64_t key; /* 0 marks an empty cell, so 0 is not a key */
    uint64_t value;
} wspi_map_cell;

typedef struct {
    wspi_map_cell *cells; /* `capacity` of them, to walk over */
    size_t capacity;
    size_t count;
} wspi_map;

/* Makes room for `count` keys in all, so that wspi_map_put cannot fail. */
bool wspi_map_reserve(wspi_map *map, size_t count);

/* Adds or replaces. False if memory ran out. */
bool wspi_map_put(wspi_map *map, uint64_t key, uint64_t value);

/* The key's value, valid until the table changes, or NULL. */
uint64_t *wspi_map_find(const wspi_map *map, uint64_t key);

/* False if the key is absent. `value` may be NULL. Never allocates. */
bool wspi_map_take(wspi_map *map, uint64_t key, uint64_t *value);

/* Leaves an empty table. */
void wspi_map_destroy(wspi_map *map);

#endif
