//! Mutates one chunk of a `.tl` file, and then compresses the chunk and sets its checksums again.
//! Without that, the checksums would reject nearly every mutation before it reached the decoder.

/// Changes `bytes`, and may grow them up to `max_size`.
pub type Mutator = fn(bytes: &mut Vec<u8>, max_size: usize);

const CHUNK_MAGIC: &[u8] = b"TLCK";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const HEADER_BYTES: usize = 52;
// The offsets of the `u32` fields in a chunk's header that depend on the chunk's contents.
const PAYLOAD_SIZE_OFFSET: usize = 20;
const COMPRESSED_SIZE_OFFSET: usize = 24;
const COMPRESSED_CRC_OFFSET: usize = 28;
const HEADER_CRC_OFFSET: usize = 48;

const MAX_PAYLOAD_BYTES: usize = 1 << 17;
/// One mutation in this many is of the header, and the rest are of the payload.
const HEADER_MUTATION_ODDS: u8 = 5;

/// Applies `mutate` to the header or the payload of a random chunk. Returns `None`, and leaves `file`
/// as it was, if there is no chunk or the chosen one cannot be decompressed.
pub fn mutate_chunk(file: &mut Vec<u8>, random: &mut fastrand::Rng, mutate: Mutator) -> Option<()> {
    let chunk_starts: Vec<_> = (0..file.len())
        .filter(|&offset| starts_with_chunk(&file[offset..]))
        .collect();
    let start = random.choice(chunk_starts)?;
    let payload_start = start + HEADER_BYTES;
    let mut header = file.get(start..payload_start)?.to_vec();
    let compressed_size = u32::from_le_bytes(*header[COMPRESSED_SIZE_OFFSET..].first_chunk()?);
    let end = payload_start + compressed_size as usize;
    let mut payload =
        zstd::bulk::decompress(file.get(payload_start..end)?, MAX_PAYLOAD_BYTES).ok()?;

    if random.u8(..HEADER_MUTATION_ODDS) == 0 {
        mutate(&mut header, HEADER_BYTES);
        header.resize(HEADER_BYTES, 0);
    } else {
        let max_growth = if random.bool() { 64 } else { 1 };
        let max_size = payload.len() + max_growth;
        mutate(&mut payload, max_size);
    }

    let compressed = zstd::bulk::compress(&payload, 1).ok()?;
    write_u32(&mut header, PAYLOAD_SIZE_OFFSET, payload.len() as u32);
    write_u32(&mut header, COMPRESSED_SIZE_OFFSET, compressed.len() as u32);
    write_u32(
        &mut header,
        COMPRESSED_CRC_OFFSET,
        crc32fast::hash(&compressed),
    );
    let header_crc = crc32fast::hash(&header[..HEADER_CRC_OFFSET]);
    write_u32(&mut header, HEADER_CRC_OFFSET, header_crc);
    file.splice(start..end, [header, compressed].concat());
    Some(())
}

/// The file's index holds copies of the headers, but no zstd frame follows a copy.
fn starts_with_chunk(bytes: &[u8]) -> bool {
    let payload = bytes.get(HEADER_BYTES..).unwrap_or_default();
    bytes.starts_with(CHUNK_MAGIC) && payload.starts_with(ZSTD_MAGIC)
}

fn write_u32(header: &mut [u8], offset: usize, value: u32) {
    header[offset..offset + size_of::<u32>()].copy_from_slice(&value.to_le_bytes());
}
