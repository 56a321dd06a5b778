/* The operating system. Calls that only Linux has stay here, each with a POSIX fallback. */
#ifndef EBB_BASE_PLATFORM_H
#define EBB_BASE_PLATFORM_H

#include <stddef.h>

/* Zeroed, writable pages, huge where that helps; NULL on failure. Not counted. */
void *ebb_map_data(size_t bytes);
void ebb_unmap_data(void *start, size_t bytes);

/* How many threads this process can keep busy; at least 1. */
int ebb_available_cpus(void);

#endif
