/* CRC32C of a buffer, alone or during a copy, on the best path that this CPU can run. Chains like zlib's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Must be called before any other function here. */
void crc32c_prepare(void);

/* The name of the path that ranks `rank`-th on this CPU, or NULL past the last. */
const char *crc32c_path_name(size_t rank);
bool crc32c_use_path(const char *name);

uint32_t crc32c(uint32_t crc, const void *data, size_t size);

/* The result covers the very bytes written, even if the source changes meanwhile. Other CPUs are sure to see them
 * only after crc32c_copy_fence. */
uint32_t crc32c_copy(uint32_t crc, void *to, const void *from, size_t size);
void crc32c_copy_fence(void);
