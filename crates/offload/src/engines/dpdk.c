/* The part of the dpdk engine that needs DPDK's inline functions and layouts. Taillight compiles it
 * against the installed headers. A function that can fail returns the reason, or NULL on success. */
#include <rte_compressdev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_mbuf.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PAIRS = 8, RING = 4096, BURST = 256 };
enum outcome { DONE, OVERFLOWED, FAILED };

struct instance {
    const char *name;
    int device, pair, node;
};

struct result {
    uint32_t tag, outcome, value;
};

struct session {
    struct instance instance;
    void *xform;
    struct rte_mempool *buffers, *operations;
    struct rte_comp_op **slots;
    uint32_t loaded;
};

/* Starts every device. `*count` is the capacity of `instances` on entry, and their number on return. */
const char *start(int argc, char **argv, struct instance *instances, int *count) {
    int room = *count;
    *count = 0;
    if (rte_eal_init(argc, argv) < 0)
        return rte_strerror(rte_errno);
    for (int device = 0; device < rte_compressdev_count(); device++) {
        struct rte_compressdev_info info;
        rte_compressdev_info_get(device, &info);
        int node = rte_compressdev_socket_id(device);
        int pairs = info.max_nb_queue_pairs && info.max_nb_queue_pairs < MOST_PAIRS ? info.max_nb_queue_pairs : MOST_PAIRS;
        struct rte_compressdev_config config = {.socket_id = node, .nb_queue_pairs = pairs, .max_nb_priv_xforms = 8 * pairs};
        if (rte_compressdev_configure(device, &config))
            return "a device cannot be configured";
        for (int pair = 0; pair < pairs; pair++) {
            if (rte_compressdev_queue_pair_setup(device, pair, RING, node))
                return "a queue pair cannot be set up";
            if (*count < room)
                instances[(*count)++] = (struct instance){rte_compressdev_name_get(device), device, pair, node};
        }
        if (rte_compressdev_start(device))
            return "a device cannot be started";
    }
    return NULL;
}

void close_session(struct session *session) {
    if (session->xform)
        rte_compressdev_private_xform_free(session->instance.device, session->xform);
    rte_mempool_free(session->buffers);
    rte_mempool_free(session->operations);
    free(session->slots);
    free(session);
}

/* The session must be closed even if this fails. */
const char *open_session(struct session **out, const struct instance *instance, int compresses, int level, uint32_t slots,
                         uint32_t pieces, uint16_t piece_bytes) {
    struct session *session = *out = calloc(1, sizeof *session);
    if (!session)
        abort();
    session->instance = *instance;
    struct rte_comp_xform xform = {.type = compresses ? RTE_COMP_COMPRESS : RTE_COMP_DECOMPRESS};
    if (compresses) {
        xform.compress = (struct rte_comp_compress_xform){.algo = RTE_COMP_ALGO_DEFLATE, .level = level, .window_size = 15};
        xform.compress.deflate.huffman = RTE_COMP_HUFFMAN_DYNAMIC;
    } else {
        xform.decompress = (struct rte_comp_decompress_xform){.algo = RTE_COMP_ALGO_DEFLATE, .window_size = 15};
    }
    if (rte_compressdev_private_xform_create(instance->device, &xform, &session->xform)) {
        session->xform = NULL;
        return "the device does not do deflate at this level";
    }
    char name[RTE_MEMPOOL_NAMESIZE];
    snprintf(name, sizeof name, "buffers%d.%d", instance->device, instance->pair);
    session->buffers = rte_pktmbuf_pool_create(name, pieces, 0, 0, RTE_PKTMBUF_HEADROOM + piece_bytes, instance->node);
    snprintf(name, sizeof name, "ops%d.%d", instance->device, instance->pair);
    session->operations = rte_comp_op_pool_create(name, slots, 0, sizeof(uint32_t), instance->node);
    session->slots = calloc(slots, sizeof *session->slots);
    return session->buffers && session->operations && session->slots ? NULL : "its pools do not fit. Raise -m in --eal";
}

/* Adds a piece to the next slot's source or destination, and returns where its bytes are. */
uint8_t *add_piece(struct session *session, int is_source, uint16_t bytes) {
    struct rte_comp_op **slot = &session->slots[session->loaded];
    struct rte_mbuf *piece = rte_pktmbuf_alloc(session->buffers);
    if (!piece || (!*slot && !(*slot = rte_comp_op_alloc(session->operations))))
        return NULL;
    char *data = rte_pktmbuf_append(piece, bytes);
    struct rte_mbuf **list = is_source ? &(*slot)->m_src : &(*slot)->m_dst;
    if (!*list)
        *list = piece;
    else if (rte_pktmbuf_chain(*list, piece))
        return NULL;
    return (uint8_t *)data;
}

static int can_chain(int device, uint64_t scatter_gather) {
    struct rte_compressdev_info info;
    rte_compressdev_info_get(device, &info);
    const struct rte_compressdev_capabilities *deflate = rte_compressdev_capability_get(device, RTE_COMP_ALGO_DEFLATE);
    /* The zlib driver follows chains, and does not declare it. */
    return !strcmp(info.driver_name, "compress_zlib") || (deflate && deflate->comp_feature_flags & scatter_gather);
}

/* Completes the slot that add_piece has filled. Its tag is kept in the operation's user area. */
const char *finish_slot(struct session *session) {
    struct rte_comp_op *op = session->slots[session->loaded];
    int is_source_chained = op->m_src->nb_segs > 1, is_destination_chained = op->m_dst->nb_segs > 1;
    uint64_t needed = is_source_chained && is_destination_chained ? RTE_COMP_FF_OOP_SGL_IN_SGL_OUT
                      : is_source_chained                         ? RTE_COMP_FF_OOP_SGL_IN_LB_OUT
                      : is_destination_chained                    ? RTE_COMP_FF_OOP_LB_IN_SGL_OUT
                                                                  : 0;
    if (needed && !can_chain(session->instance.device, needed))
        return "the device has no scatter-gather, and an mbuf holds under 64 KiB. Use --segments 1 and a --size of at most 32k";
    op->op_type = RTE_COMP_OP_STATELESS;
    op->flush_flag = RTE_COMP_FLUSH_FINAL;
    op->private_xform = session->xform;
    op->src.length = rte_pktmbuf_pkt_len(op->m_src);
    *(uint32_t *)(op + 1) = session->loaded++;
    return NULL;
}

/* Enqueues the slots in `tags`, and returns how many the device took. */
uint32_t submit(struct session *session, const uint32_t *tags, uint32_t count) {
    struct rte_comp_op *ops[count];
    for (uint32_t index = 0; index < count; index++) {
        struct rte_comp_op *op = ops[index] = session->slots[tags[index]];
        op->status = RTE_COMP_OP_STATUS_NOT_PROCESSED;
        op->consumed = op->produced = 0;
    }
    return rte_compressdev_enqueue_burst(session->instance.device, session->instance.pair, ops, count);
}

/* Dequeues finished operations into `results`, and returns their number. */
uint32_t collect(struct session *session, struct result results[BURST]) {
    struct rte_comp_op *ops[BURST];
    uint32_t count = rte_compressdev_dequeue_burst(session->instance.device, session->instance.pair, ops, BURST);
    for (uint32_t index = 0; index < count; index++) {
        const struct rte_comp_op *op = ops[index];
        uint32_t tag = *(const uint32_t *)(op + 1);
        /* Some drivers call it success, or an error, when the destination is full. */
        if (op->status == RTE_COMP_OP_STATUS_OUT_OF_SPACE_TERMINATED || op->status == RTE_COMP_OP_STATUS_OUT_OF_SPACE_RECOVERABLE ||
            op->produced >= rte_pktmbuf_pkt_len(op->m_dst))
            results[index] = (struct result){tag, OVERFLOWED, 0};
        else if (op->status == RTE_COMP_OP_STATUS_SUCCESS)
            results[index] = (struct result){tag, DONE, op->produced};
        else
            results[index] = (struct result){tag, FAILED, op->status};
    }
    return count;
}
