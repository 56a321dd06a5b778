/* Files of draws, and what they share with checkpoints. Failures are EBB_ERR_IO. */
#ifndef EBB_INFER_SAMPLER_FILES_H
#define EBB_INFER_SAMPLER_FILES_H

#include <stdio.h>

#include "infer/sampler/sampler.h"

#define EMPTY_CHECKSUM 0xcbf29ce484222325u

/* Continues an FNV-1a hash. */
uint64_t ebb_checksum(uint64_t sum, const void *data, size_t bytes);

/* Continues it over the file's next `bytes`; false if there are fewer. */
bool ebb_checksum_file(FILE *file, uint64_t bytes, uint64_t *sum);

ebb_status ebb_file_error(const char *doing, const char *path); /* Gives errno's reason. */

/* The column's .npy file, which is whole after each call. Creating fails if it exists. */
ebb_status ebb_npy_create(const ebb_mcmc *run, const column *c);
ebb_status ebb_npy_append(const ebb_mcmc *run, column *c, int64_t ndraws);
ebb_status ebb_npy_sync(const column *c);

/* Whether the file starts with `ndraws` that have this checksum. */
ebb_status ebb_npy_verify(const ebb_mcmc *run, const column *c, int64_t ndraws, uint64_t checksum);

#endif
