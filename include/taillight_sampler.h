/* A sampler to embed. It counts every thread's call stacks, and writes .pflw files that Taillight
 * reads. Link with `pkg-config --libs taillight-sampler`. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * One thread at a time may use a sampler, and one sampler at a time may run. A function that
 * returns int gives 0, or -1 with the cause in tl_sampler_error. No failure loses samples. */
#ifndef TAILLIGHT_SAMPLER_H
#define TAILLIGHT_SAMPLER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tl_sampler tl_sampler;

typedef struct {
    int running;
    const char *event; /* What it samples on. Valid until the next start. */
    uint64_t samples;
    uint64_t dropped; /* Samples of new stacks, for which there was no room. */
    uint64_t missed_threads;
} tl_sampler_state;

tl_sampler *tl_sampler_new(void);
/* Stops it first. */
void tl_sampler_free(tl_sampler *sampler);

/* While it is not running. The keys are event, frequency, period, depth, folder, name,
 * compression (none, gzip or zlib) and flush_ms (0 for never). Neither text may be NULL. */
int tl_sampler_set(tl_sampler *sampler, const char *key, const char *value);

int tl_sampler_start(tl_sampler *sampler);
/* Also writes the files. */
int tl_sampler_stop(tl_sampler *sampler);
int tl_sampler_flush(tl_sampler *sampler);

/* Valid until the next failure. */
const char *tl_sampler_error(const tl_sampler *sampler);
tl_sampler_state tl_sampler_status(const tl_sampler *sampler);

/* Visits each distinct stack: an instruction, and then return addresses. */
void tl_sampler_each(const tl_sampler *sampler,
                     void (*visit)(const uint64_t *frames, size_t depth, uint64_t count, void *data), void *data);

#ifdef __cplusplus
}
#endif

#endif
