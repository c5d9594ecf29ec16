/* A test double of QATlib, written to its headers. Its rings are short, it answers late and out of
 * order, and it ends the program if a caller breaks the contract. QAT_FAULT makes it misbehave:
 * verify fails one check in fifty. For buffers over 8 kB, corrupt flips a bit and hang never answers. */
#include "fixture.h"
#include <cpa.h>
#include <cpa_dc.h>
#include <cpa_dc_dp.h>
#include <icp_sal_poll.h>
#include <icp_sal_user.h>
#include <malloc.h>
#include <qae_mem.h>
#include <zlib.h>

enum { RING = 16, INSTANCES = 2, MOST_PIECES = 8, META_BYTES = 64 };
#define PHYSICAL (1ull << 60)

struct session {
    CpaDcSessionSetupData setup;
    CpaDcCallbackFn callback;
};

struct request {
    struct session *session;
    CpaFlatBuffer lists[2][MOST_PIECES];
    CpaDcRqResults *results;
    void *tag;
    CpaDcDpOpData *op;
};

static struct instance {
    struct request ring[RING];
    int count, started, polls, checks;
    CpaVirtualToPhysical translate;
    CpaDcDpCallbackFn callback;
} instances[INSTANCES];

static int has_fault(const char *name) { return getenv("QAT_FAULT") && !strcmp(getenv("QAT_FAULT"), name); }

void *qaeMemAllocNUMA(size_t size, int node, size_t alignment) { return node < INSTANCES ? memalign(alignment, size) : NULL; }
void qaeMemFreeNUMA(void **block) { free(*block), *block = NULL; }
uint64_t qaeVirtToPhysNUMA(void *address) { return (uintptr_t)address | PHYSICAL; }

static void *virtual(CpaPhysicalAddr address) {
    CHECK(address & PHYSICAL);
    return (void *)(address - PHYSICAL);
}

CpaBoolean icp_sal_userIsQatAvailable(void) { return CPA_TRUE; }
CpaStatus icp_sal_userStart(const char *name) { return *name ? CPA_STATUS_SUCCESS : CPA_STATUS_FAIL; }
CpaStatus icp_sal_userStop(void) { return CPA_STATUS_SUCCESS; }
CpaStatus cpaDcGetNumInstances(Cpa16U *count) { return *count = INSTANCES, CPA_STATUS_SUCCESS; }

CpaStatus cpaDcGetInstances(Cpa16U count, CpaInstanceHandle *handles) {
    while (count--)
        handles[count] = instances + count;
    return CPA_STATUS_SUCCESS;
}

CpaStatus cpaDcInstanceGetInfo2(const CpaInstanceHandle handle, CpaInstanceInfo2 *info) {
    *info = (CpaInstanceInfo2){.instID = "double", .nodeAffinity = (struct instance *)handle - instances, .isPolled = CPA_TRUE};
    return CPA_STATUS_SUCCESS;
}

CpaStatus cpaDcSetAddressTranslation(const CpaInstanceHandle handle, CpaVirtualToPhysical translate) {
    return ((struct instance *)handle)->translate = translate, CPA_STATUS_SUCCESS;
}

CpaStatus cpaDcGetNumIntermediateBuffers(CpaInstanceHandle handle, Cpa16U *count) { return *count = 2, handle ? 0 : -1; }

CpaStatus cpaDcBufferListGetMetaSize(const CpaInstanceHandle handle, Cpa32U count, Cpa32U *bytes) {
    return *bytes = META_BYTES * count, handle ? 0 : -1;
}

CpaStatus cpaDcStartInstance(CpaInstanceHandle handle, Cpa16U count, CpaBufferList **lists) {
    struct instance *instance = handle;
    CHECK(instance->translate && !instance->started++ && count == 2 && lists[1]->pBuffers->pData);
    return CPA_STATUS_SUCCESS;
}

CpaStatus cpaDcStopInstance(CpaInstanceHandle handle) {
    CHECK(((struct instance *)handle)->started-- && !((struct instance *)handle)->count);
    return CPA_STATUS_SUCCESS;
}

CpaStatus cpaDcDpGetSessionSize(CpaInstanceHandle handle, CpaDcSessionSetupData *setup, Cpa32U *bytes) {
    CHECK(handle && setup->compType == CPA_DC_DEFLATE && setup->sessState == CPA_DC_STATELESS);
    return *bytes = sizeof(struct session), CPA_STATUS_SUCCESS;
}

CpaStatus cpaDcGetSessionSize(CpaInstanceHandle handle, CpaDcSessionSetupData *setup, Cpa32U *bytes, Cpa32U *context) {
    return *context = 0, cpaDcDpGetSessionSize(handle, setup, bytes);
}

CpaStatus cpaDcInitSession(CpaInstanceHandle handle, CpaDcSessionHandle session, CpaDcSessionSetupData *setup,
                           CpaBufferList *context, CpaDcCallbackFn callback) {
    CHECK(((struct instance *)handle)->started && !context);
    return *(struct session *)session = (struct session){*setup, callback}, CPA_STATUS_SUCCESS;
}

CpaStatus cpaDcDpInitSession(CpaInstanceHandle handle, CpaDcSessionHandle session, CpaDcSessionSetupData *setup) {
    return cpaDcInitSession(handle, session, setup, NULL, NULL);
}

CpaStatus cpaDcRemoveSession(const CpaInstanceHandle handle, CpaDcSessionHandle session) {
    CHECK(handle && ((struct session *)session)->callback);
    return CPA_STATUS_SUCCESS;
}

CpaStatus cpaDcDpRemoveSession(const CpaInstanceHandle handle, CpaDcSessionHandle session) {
    CHECK(handle && !((struct session *)session)->callback);
    return CPA_STATUS_SUCCESS;
}

CpaStatus cpaDcDpRegCbFunc(const CpaInstanceHandle handle, const CpaDcDpCallbackFn callback) {
    return ((struct instance *)handle)->callback = callback, CPA_STATUS_SUCCESS;
}

enum { LEAST_ROOM = 512 };

CpaStatus cpaDcDecompressData2(CpaInstanceHandle handle, CpaDcSessionHandle session, CpaBufferList *source,
                               CpaBufferList *destination, CpaDcOpData *options, CpaDcRqResults *results, void *tag) {
    struct instance *instance = handle;
    if (instance->count == RING)
        return CPA_STATUS_RETRY;
    struct request request = {.session = session, .results = results, .tag = tag};
    CHECK(options->flushFlag == CPA_DC_FLUSH_FINAL && options->compressAndVerify == !request.session->setup.sessDirection);
    for (int side = 0; side < 2; side++) {
        CpaBufferList *list = side ? destination : source;
        CHECK(list->numBuffers < MOST_PIECES);
        memset(list->pPrivateMetaData, 1, META_BYTES * list->numBuffers);
        memcpy(request.lists[side], list->pBuffers, list->numBuffers * sizeof *list->pBuffers);
    }
    Cpa32U room = 0;
    for (Cpa32U piece = 0; piece < destination->numBuffers; piece++)
        room += destination->pBuffers[piece].dataLenInBytes;
    if (room < LEAST_ROOM)
        return CPA_STATUS_INVALID_PARAM;
    return instance->ring[instance->count++] = request, CPA_STATUS_SUCCESS;
}

CpaStatus cpaDcCompressData2(CpaInstanceHandle handle, CpaDcSessionHandle session, CpaBufferList *source,
                             CpaBufferList *destination, CpaDcOpData *options, CpaDcRqResults *results, void *tag) {
    CHECK(((struct session *)session)->setup.sessDirection == CPA_DC_DIR_COMPRESS);
    return cpaDcDecompressData2(handle, session, source, destination, options, results, tag);
}

/* Returns the bytes in all. */
static Cpa32U flatten(CpaFlatBuffer *into, CpaPhysicalAddr address, Cpa32U length) {
    if (length != CPA_DP_BUFLIST)
        return *into = (CpaFlatBuffer){length, virtual(address)}, length;
    CpaPhysBufferList *list = virtual(address);
    Cpa32U bytes = 0;
    for (Cpa32U piece = 0; piece < list->numBuffers; piece++)
        bytes += flatten(into + piece, list->flatBuffers[piece].bufferPhysAddr, list->flatBuffers[piece].dataLenInBytes);
    return bytes;
}

CpaStatus cpaDcDpEnqueueOpBatch(const Cpa32U count, CpaDcDpOpData *ops[], const CpaBoolean now) {
    struct instance *instance = ops[0]->dcInstance;
    if (instance->count + count > RING)
        return CPA_STATUS_RETRY;
    for (Cpa32U index = 0; index < count; index++) {
        CpaDcDpOpData *op = ops[index];
        struct request request = {.session = op->pSessionHandle, .results = &op->results, .op = op};
        CHECK(now && virtual(op->thisPhys) == op && op->sessDirection == request.session->setup.sessDirection);
        if ((op->srcBufferLen == CPA_DP_BUFLIST) != (op->destBufferLen == CPA_DP_BUFLIST) || op->bufferLenForData < LEAST_ROOM)
            return CPA_STATUS_INVALID_PARAM;
        CHECK(flatten(request.lists[0], op->srcBuffer, op->srcBufferLen) == op->bufferLenToCompress);
        CHECK(flatten(request.lists[1], op->destBuffer, op->destBufferLen) == op->bufferLenForData);
        instance->ring[instance->count++] = request;
    }
    return CPA_STATUS_SUCCESS;
}

CpaStatus cpaDcDpEnqueueOp(CpaDcDpOpData *op, const CpaBoolean now) { return cpaDcDpEnqueueOpBatch(1, &op, now); }

static CpaDcRqResults process(const struct request *request) {
    const CpaFlatBuffer *in = request->lists[0], *out = request->lists[1];
    int inflates = request->session->setup.sessDirection, code = Z_OK;
    z_stream stream = {0};
    CHECK(!(inflates ? inflateInit2(&stream, -15) : deflateInit2(&stream, request->session->setup.compLevel, Z_DEFLATED, -15, 8, 0)));
    while (code == Z_OK && (stream.avail_out || out->pData)) {
        if (!stream.avail_in && in->pData)
            stream.next_in = in->pData, stream.avail_in = in++->dataLenInBytes;
        if (!stream.avail_out)
            stream.next_out = out->pData, stream.avail_out = out++->dataLenInBytes;
        code = inflates ? inflate(&stream, Z_NO_FLUSH) : deflate(&stream, in->pData ? Z_NO_FLUSH : Z_FINISH);
    }
    (inflates ? inflateEnd : deflateEnd)(&stream);
    return (CpaDcRqResults){.status = code == Z_STREAM_END ? CPA_DC_OK : CPA_DC_OVERFLOW, stream.total_out, stream.total_in};
}

static CpaStatus respond(struct instance *instance, int is_data_plane) {
    if (!instance->count || ++instance->polls % 40 || (has_fault("hang") && instance->ring[0].lists[0]->dataLenInBytes > 8192))
        return CPA_STATUS_RETRY;
    struct request *chosen = instance->ring + instance->polls / 40 % instance->count, request = *chosen;
    *chosen = instance->ring[--instance->count];
    CHECK(!request.op == !is_data_plane);
    *request.results = process(&request);
    if (has_fault("verify") && ++instance->checks % 50 == 1)
        request.results->status = CPA_DC_VERIFY_ERROR;
    if (has_fault("corrupt") && request.results->consumed > 8192)
        request.lists[1]->pData[request.results->produced / 2] ^= 1;
    CpaStatus status = request.results->status ? CPA_STATUS_FAIL : CPA_STATUS_SUCCESS;
    if (is_data_plane)
        request.op->responseStatus = status, instance->callback(request.op);
    else
        request.session->callback(request.tag, status);
    return CPA_STATUS_SUCCESS;
}

CpaStatus icp_sal_DcPollInstance(CpaInstanceHandle handle, Cpa32U quota) { return quota ? -1 : respond(handle, 0); }
CpaStatus icp_sal_DcPollDpInstance(CpaInstanceHandle handle, Cpa32U quota) { return quota ? -1 : respond(handle, 1); }
