#include "base/platform.h"

#include <sys/mman.h>
#include <unistd.h>

void *ebb_map_data(size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
#ifdef MADV_HUGEPAGE
    madvise(start, bytes, MADV_HUGEPAGE);
#endif
    return start;
}

void ebb_unmap_data(void *start, size_t bytes) {
    munmap(start, bytes);
}

int ebb_available_cpus(void) {
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 1 ? (int)online : 1;
}
