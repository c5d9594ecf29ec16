/* Taillight's probes, for C and C++. There is nothing to link, and with no recorder a probe is
 * one load and one branch. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Names and stages are string literals. An id is a uint64_t that is unique, while its request is
 * open, for its name in its process. Ids and values are evaluated once, recorded or not.
 */
#ifndef TAILLIGHT_H
#define TAILLIGHT_H

#include <stddef.h>
#include <stdint.h>

/* Spans nest, on one thread. */
#define TL_SPAN_BEGIN(name) TL_PROBE_(1, name, "", 0)
#define TL_SPAN_END() TL_PROBE_(2, "", "", 0)

/* This thread starts on a request. */
#define TL_REQUEST_BEGIN(name, id) TL_PROBE_(3, name, "", id)
/* It is handed off, and no thread works on it. */
#define TL_REQUEST_WAIT(name, id, stage) TL_PROBE_(4, name, stage, id)
/* This thread, which may be any, works on it now. */
#define TL_REQUEST_STAGE(name, id, stage) TL_PROBE_(5, name, stage, id)
#define TL_REQUEST_END(name, id) TL_PROBE_(6, name, "", id)
/* Labels an open request with `length` bytes of text that is known only at run time, such as a route.
 * The first 128 are copied at once. A later label replaces an earlier one. */
#define TL_REQUEST_LABEL(name, id, text, length)                                       \
    do {                                                                               \
        const uint64_t tl_id_ = TL_CAST_(uint64_t, id);                                \
        const char *const tl_text_ = (text);                                           \
        const size_t tl_length_ = TL_CAST_(size_t, length);                            \
        if (__builtin_expect(!!taillight_probe_v1, 0)) {                               \
            size_t tl_at_ = 0;                                                         \
            while (tl_at_ < tl_length_ && tl_at_ < 128) {                              \
                uint64_t tl_piece_ = 0;                                                \
                do {                                                                   \
                    const uint64_t tl_byte_ = TL_CAST_(uint8_t, tl_text_[tl_at_]);     \
                    tl_piece_ |= tl_byte_ << tl_at_ % 8 * 8;                           \
                } while (++tl_at_ % 8 != 0 && tl_at_ < tl_length_);                    \
                TL_PROBE_(9, "", "", tl_piece_);                                       \
            }                                                                          \
            TL_PROBE_(10, name, "", tl_id_);                                           \
        }                                                                              \
    } while (0)

/* The value is an int64_t. */
#define TL_COUNTER(name, value) TL_PROBE_(7, name, "", TL_CAST_(int64_t, value))

/* The flight recorder saves this moment. */
#define TL_TRIGGER(name) TL_PROBE_(8, name, "", 0)

/* The rest is how probes reach the runtime. Use only the macros above. */

#ifdef __cplusplus
#define TL_CAST_(type, value) (type(value))
extern "C" {
#else
#define TL_CAST_(type, value) ((type)(value))
#endif

struct taillight_site_v1 {
    uint64_t kind;
    const char *name, *stage;
};

/* Each executable and library has its own, which is null until the runtime sets it. */
extern void (*taillight_probe_v1)(const struct taillight_site_v1 *, uint64_t) __attribute__((visibility("hidden")));

#ifdef __cplusplus
}
#endif

/* The runtime finds it through this note. Not every linker would leave a weak symbol for it to define. */
__asm__(".ifndef .Ltaillight_noted\n"
        ".set .Ltaillight_noted, 1\n"
        ".comm taillight_probe_v1, 8, 8\n"
        ".hidden taillight_probe_v1\n"
        ".pushsection .note.taillight, \"a\", %note\n"
        ".balign 4\n"
        ".long 10, 4, 1\n"
        ".asciz \"Taillight\"\n"
        ".balign 4\n"
        ".long taillight_probe_v1 - .\n"
        ".popsection\n"
        ".endif\n");

#define TL_PROBE_(kind, name, stage, value)                                            \
    do {                                                                               \
        static const struct taillight_site_v1 tl_site_ = {kind, "" name, "" stage};    \
        const uint64_t tl_value_ = TL_CAST_(uint64_t, value);                          \
        if (__builtin_expect(!!taillight_probe_v1, 0))                                 \
            taillight_probe_v1(&tl_site_, tl_value_);                                  \
    } while (0)

#endif
