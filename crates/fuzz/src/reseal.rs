//! Changes a `.tl` file behind its checksums and compression, which would stop nearly every blind change.

const HEADER_BYTES: usize = 52;

/// Changes one chunk's header or contents. `mutate` may grow its bytes to the size that it is given.
pub fn reseal(
    file: &mut Vec<u8>,
    random: &mut fastrand::Rng,
    mutate: fn(&mut Vec<u8>, usize),
) -> Option<()> {
    // The index holds copies of the headers, which no zstd frame follows.
    let is_chunk = |rest: &[u8]| {
        rest.starts_with(b"TLCK")
            && rest
                .get(HEADER_BYTES..)
                .is_some_and(|it| it.starts_with(b"\x28\xb5\x2f\xfd"))
    };
    let starts: Vec<_> = (0..file.len())
        .filter(|&at| is_chunk(&file[at..]))
        .collect();
    let start = random.choice(starts)?;
    let mut header = file.get(start..start + HEADER_BYTES)?.to_vec();
    let end = start + HEADER_BYTES + u32::from_le_bytes(*header[24..].first_chunk()?) as usize;
    let mut payload = zstd::bulk::decompress(file.get(start + HEADER_BYTES..end)?, 1 << 17).ok()?;
    if random.u8(..5) == 0 {
        mutate(&mut header, HEADER_BYTES);
        header.resize(HEADER_BYTES, 0);
    } else {
        let most = payload.len() + if random.bool() { 64 } else { 1 };
        mutate(&mut payload, most);
    }
    let stored = zstd::bulk::compress(&payload, 1).ok()?;
    let facts = [
        payload.len() as u32,
        stored.len() as u32,
        crc32fast::hash(&stored),
    ];
    header[20..32].copy_from_slice(facts.map(u32::to_le_bytes).as_flattened());
    let checksum = crc32fast::hash(&header[..48]);
    header[48..].copy_from_slice(&checksum.to_le_bytes());
    file.splice(start..end, [header, stored].concat());
    Some(())
}
