/* Linear probing, at most half full. Removal shifts later cells back, so there are no
 * tombstones. */
#include "base/map.h"

#include <stdlib.h>

static size_t map_home(const wspi_map *map, uint64_t key) {
    return (size_t)wspi_mix(0, key) & (map->capacity - 1);
}

/* The cell that has the key, or the empty one where it belongs. */
static wspi_map_cell *map_probe(const wspi_map *map, uint64_t key) {
    size_t i = map_home(map, key);
    while (map->cells[i].key && map->cells[i].key != key)
        i = (i + 1) & (map->capacity - 1);
    return &map->cells[i];
}

bool wspi_map_reserve(wspi_map *map, size_t count) {
    if (count <= map->capacity / 2)
        return true;
    wspi_map grown = {NULL, 16, map->count};
    while (grown.capacity / 2 < count && grown.capacity <= SIZE_MAX / 2)
        grown.capacity *= 2;
    grown.cells = wspi_calloc(grown.capacity, sizeof *grown.cells);
    if (!grown.cells)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->cells[i].key)
            *map_probe(&grown, map->cells[i].key) = map->cells[i];
    free(map->cells);
    *map = grown;
    return true;
}

bool wspi_map_put(wspi_map *map, uint64_t key, uint64_t value) {
    if (map->count >= map->capacity / 2 && !wspi_map_find(map, key) &&
        !wspi_map_reserve(map, map->count + 1))
        return false;
    wspi_map_cell *cell = map_probe(map, key);
    map->count += !cell->key;
    *cell = (wspi_map_cell){key, value};
    return true;
}

uint64_t *wspi_map_find(const wspi_map *map, uint64_t key) {
    if (!map->count)
        return NULL;
    wspi_map_cell *cell = map_probe(map, key);
    return cell->key ? &cell->value : NULL;
}

bool wspi_map_take(wspi_map *map, uint64_t key, uint64_t *value) {
    if (!map->count)
        return false;
    wspi_map_cell *cell = map_probe(map, key);
    if (!cell->key)
        return false;
    if (value)
        *value = cell->value;
    size_t mask = map->capacity - 1, hole = (size_t)(cell - map->cells);
    for (size_t i = (hole + 1) & mask; map->cells[i].key; i = (i + 1) & mask) {
        if (((i - map_home(map, map->cells[i].key)) & mask) >= ((i - hole) & mask)) {
            map->cells[hole] = map->cells[i];
            hole = i;
        }
    }
    map->cells[hole].key = 0;
    map->count--;
    return true;
}

void wspi_map_destroy(wspi_map *map) {
    free(map->cells);
    *map = (wspi_map){0};
}
