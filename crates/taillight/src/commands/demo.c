/* A small packet processor with two things to find: short functions that are too hot to trace
 * all the time, and a flow table that now and then stalls a packet while it grows. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { PACKETS = 300000, PACKET_BYTES = 256 };

static uint64_t *flows;
static size_t flow_count, flow_slots;

static uint64_t mix(uint64_t hash, uint8_t byte) { return (hash ^ byte) * 0x100000001b3; }

static uint64_t checksum(const uint8_t *packet) {
    uint64_t hash = 0xcbf29ce484222325;
    for (int i = 0; i < PACKET_BYTES; i++)
        hash = mix(hash, packet[i]);
    return hash | 1;
}

static void receive(uint8_t *packet, uint64_t *seed) {
    for (int i = 0; i < PACKET_BYTES; i++) {
        for (int round = 0; round < 8; round++)
            *seed = (*seed ^ *seed >> 29) * 6364136223846793005 + 1;
        packet[i] = *seed >> 56;
    }
}

static void grow_table(void) {
    size_t slots = flow_slots ? 4 * flow_slots : 1024;
    uint64_t *table = calloc(slots, sizeof *table);
    if (!table)
        abort();
    for (size_t i = 0; i < flow_slots; i++) {
        size_t slot = (flows[i] >> 1) % slots;
        while (flows[i] && table[slot])
            slot = (slot + 1) % slots;
        if (flows[i])
            table[slot] = flows[i];
    }
    free(flows);
    flows = table;
    flow_slots = slots;
}

static void add_flow(uint64_t key) {
    if (2 * flow_count >= flow_slots)
        grow_table();
    size_t slot = (key >> 1) % flow_slots;
    while (flows[slot] && flows[slot] != key)
        slot = (slot + 1) % flow_slots;
    flow_count += !flows[slot];
    flows[slot] = key;
}

static void handle_packet(uint64_t *seed) {
    uint8_t packet[PACKET_BYTES];
    receive(packet, seed);
    add_flow(checksum(packet));
}

int main(void) {
    uint64_t seed = 1;
    for (int i = 0; i < PACKETS; i++)
        handle_packet(&seed);
    printf("%d packets, %zu flows\n", PACKETS, flow_count);
    return 0;
}
