//! Parses the "features" of a perf.data file: optional sections that describe the recorded machine,
//! the command, the events' names and the binaries' build ids.

use rustc_hash::FxHashMap;
use taillight_perf::record::Cursor;
use taillight_recording::Run;

use super::attr::Attr;
use super::container::RecordHeader;

// From `tools/perf/util/header.h`.
const HEADER_BUILD_ID: u64 = 2;
const HEADER_HOSTNAME: u64 = 3;
const HEADER_OSRELEASE: u64 = 4;
const HEADER_ARCH: u64 = 6;
const HEADER_CMDLINE: u64 = 11;
const HEADER_EVENT_DESC: u64 = 12;

/// The perf tool sets this flag on a build id record that states the id's length.
const PERF_RECORD_MISC_BUILD_ID_SIZE: u32 = 1 << 15;
const MAX_BUILD_ID_BYTES: usize = 20;
/// The id, a byte for its length, and padding.
const BUILD_ID_FIELD_BYTES: u64 = 24;

/// What the features say that has no place in a recording, but is needed to name addresses.
#[derive(Default)]
pub struct Features {
    build_ids_by_path: FxHashMap<Vec<u8>, Vec<u8>>,
    /// The file is from another architecture than this machine's.
    pub is_other_arch: bool,
}

impl Features {
    pub fn build_id(&self, path: &[u8]) -> Option<&[u8]> {
        self.build_ids_by_path.get(path).map(Vec::as_slice)
    }

    /// Applies the body of a `PERF_RECORD_HEADER_FEATURE` to `self`, to `run` or to the events'
    /// names. Stops and returns `None` where the body is damaged.
    pub fn add_feature(&mut self, body: &[u8], run: &mut Run, attrs: &mut [Attr]) -> Option<()> {
        let cursor = &mut Cursor(body);
        match cursor.read_u64()? {
            HEADER_BUILD_ID => {
                while let Some(header) = RecordHeader::read(cursor) {
                    let body = cursor.bytes(header.body_bytes()? as u64)?;
                    self.add_build_id(header.misc, body);
                }
            }
            HEADER_HOSTNAME => run.host = read_string(cursor)?,
            HEADER_OSRELEASE => run.kernel = read_string(cursor)?,
            HEADER_ARCH => self.is_other_arch = read_string(cursor)? != std::env::consts::ARCH,
            HEADER_CMDLINE => {
                let words = cursor.read_u32()?;
                run.command = (0..words).map_while(|_| read_string(cursor)).collect();
            }
            HEADER_EVENT_DESC => {
                let events = cursor.read_u32()?;
                let attr_bytes = cursor.read_u32()?;
                for attr in attrs.iter_mut().take(events as usize) {
                    cursor.bytes(attr_bytes.into())?;
                    let ids = cursor.read_u32()?;
                    attr.name = read_string(cursor);
                    cursor.bytes(u64::from(ids) * size_of::<u64>() as u64)?;
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Adds the body of a `PERF_RECORD_HEADER_BUILD_ID`. `None` if the body is damaged.
    pub fn add_build_id(&mut self, misc: u32, body: &[u8]) -> Option<()> {
        let mut cursor = Cursor(body);
        let _pid = cursor.read_u32()?;
        let field = cursor.bytes(BUILD_ID_FIELD_BYTES)?;
        let path = cursor.text()?;
        let length = if misc & PERF_RECORD_MISC_BUILD_ID_SIZE != 0 {
            field[MAX_BUILD_ID_BYTES].into()
        } else {
            // An older perf pads a short id with zeros.
            field[..MAX_BUILD_ID_BYTES]
                .iter()
                .rposition(|&byte| byte != 0)?
                + 1
        };
        self.build_ids_by_path
            .insert(path.into(), field.get(..length)?.into());
        Some(())
    }
}

/// Reads a `perf_header_string`: a length, and that many bytes of text padded with NULs.
fn read_string(cursor: &mut Cursor) -> Option<String> {
    let length = cursor.read_u32()?;
    let text = Cursor(cursor.bytes(length.into())?).text()?;
    Some(String::from_utf8_lossy(text).into())
}
