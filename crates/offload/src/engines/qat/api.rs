//! Bindings to QATlib: its types, constants and functions, under its own names. A test checks the
//! types and constants against its headers.

#![allow(non_snake_case, reason = "they are the library's names")]

use std::ffi::{c_char, c_void};

use crate::engines::library::functions;

pub type Handle = *mut c_void;

// Declares C constants and structs, and lists their values and layouts for the test.

macro_rules! declare {
    ($(const $constant:ident: $kind:ty = $value:expr;)* $(struct $name:ident { $($field:ident: $type:ty),* })*) => {
        $(pub const $constant: $kind = $value;)*
        $(
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: it holds only numbers and pointers.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        /// C expressions that hold if these declarations match the headers.
        #[cfg(test)]
        fn facts() -> Vec<String> {
            vec![
                $(format!("{} == {}", stringify!($constant), $constant),)*
                $(
                    format!("sizeof({}) == {}", stringify!($name), size_of::<$name>()),
                    $(format!("offsetof({0}, {1}) == {2} && sizeof((({0} *)0)->{1}) == {3}", stringify!($name), stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),)*
                )*
            ]
        }
    };
}

declare! {
    const CPA_STATUS_SUCCESS: i32 = 0;
    const CPA_STATUS_RETRY: i32 = -2;
    const CPA_DC_OK: i32 = 0;
    const CPA_DC_OVERFLOW: i32 = -11;
    const CPA_DC_VERIFY_ERROR: i32 = -18;
    const CPA_DC_DEFLATE: u32 = 3;
    const CPA_DC_HT_FULL_DYNAMIC: u32 = 2;
    const CPA_DC_DIR_COMPRESS: u32 = 0;
    const CPA_DC_DIR_DECOMPRESS: u32 = 1;
    const CPA_DC_STATELESS: u32 = 1;
    const CPA_DC_CRC32: u32 = 1;
    const CPA_DC_FLUSH_FINAL: u32 = 1;
    const CPA_DP_BUFLIST: u32 = u32::MAX;

    struct CpaFlatBuffer { dataLenInBytes: u32, pData: *mut u8 }
    struct CpaBufferList { numBuffers: u32, pBuffers: *mut CpaFlatBuffer, pUserData: usize, pPrivateMetaData: *mut u8 }
    struct CpaPhysFlatBuffer { dataLenInBytes: u32, reserved: u32, bufferPhysAddr: u64 }
    struct CpaPhysBufferList { reserved0: u64, numBuffers: u32, reserved1: u32 }
    struct CpaInstanceInfo2 {
        accelerationServiceType: u32, vendorName: [u8; 64], partName: [u8; 64], swVersion: [u8; 64], instName: [u8; 64],
        instID: [u8; 128], physInstId: [u32; 3], coreAffinity: [u32; 128], nodeAffinity: u32, operState: u32,
        requiresPhysicallyContiguousMemory: u32, isPolled: u32, isOffloaded: u32
    }
    struct CpaDcSessionSetupData {
        compLevel: u32, compType: u32, huffType: u32, autoSelectBestHuffmanTree: u32, sessDirection: u32, sessState: u32,
        windowSize: u32, minMatch: u32, lz4BlockMaxSize: u32, lz4BlockChecksum: u32, lz4BlockIndependence: u32,
        checksum: u32, accumulateXXHash: u32
    }
    struct CpaDcRqResults { status: i32, produced: u32, consumed: u32, checksum: u32, endOfLastBlock: u32, dataUncompressed: u32 }
    struct CpaDcOpData {
        flushFlag: u32, compressAndVerify: u32, compressAndVerifyAndRecover: u32, integrityCrcCheck: u32,
        verifyHwIntegrityCrcs: u32, integrityCrcSize: u32, inputSkipData: [u32; 4], outputSkipData: [u32; 4], pCrcData: usize
    }
    struct CpaDcDpOpData {
        reserved0: u64, bufferLenToCompress: u32, bufferLenForData: u32, reserved1: u64, reserved2: u64, reserved3: u64,
        results: CpaDcRqResults, dcInstance: Handle, pSessionHandle: Handle, srcBuffer: u64, srcBufferLen: u32,
        destBuffer: u64, destBufferLen: u32, sessDirection: u32, compressAndVerify: u32, compressAndVerifyAndRecover: u32,
        responseStatus: i32, thisPhys: u64, pCallbackTag: usize, pSetupData: usize
    }
}

functions!(Memory {
    fn qaeMemAllocNUMA(usize, i32, usize) -> *mut u8;
    fn qaeMemFreeNUMA(*mut *mut u8);
    fn qaeVirtToPhysNUMA(*mut u8) -> u64;
});

functions!(Library {
    fn icp_sal_userIsQatAvailable() -> u32;
    fn icp_sal_userStart(*const c_char) -> i32;
    fn icp_sal_userStop() -> i32;
    fn icp_sal_DcPollInstance(Handle, u32) -> i32;
    fn icp_sal_DcPollDpInstance(Handle, u32) -> i32;
    fn cpaDcGetNumInstances(*mut u16) -> i32;
    fn cpaDcGetInstances(u16, *mut usize) -> i32;
    fn cpaDcInstanceGetInfo2(Handle, *mut CpaInstanceInfo2) -> i32;
    fn cpaDcSetAddressTranslation(Handle, unsafe extern "C" fn(*mut u8) -> u64) -> i32;
    fn cpaDcGetNumIntermediateBuffers(Handle, *mut u16) -> i32;
    fn cpaDcBufferListGetMetaSize(Handle, u32, *mut u32) -> i32;
    fn cpaDcStartInstance(Handle, u16, *mut *mut CpaBufferList) -> i32;
    fn cpaDcStopInstance(Handle) -> i32;
    fn cpaDcGetSessionSize(Handle, *mut CpaDcSessionSetupData, *mut u32, *mut u32) -> i32;
    fn cpaDcInitSession(Handle, Handle, *mut CpaDcSessionSetupData, *mut CpaBufferList, extern "C" fn(usize, i32)) -> i32;
    fn cpaDcRemoveSession(Handle, Handle) -> i32;
    fn cpaDcCompressData2(Handle, Handle, *mut CpaBufferList, *mut CpaBufferList, *mut CpaDcOpData, *mut CpaDcRqResults, usize) -> i32;
    fn cpaDcDecompressData2(Handle, Handle, *mut CpaBufferList, *mut CpaBufferList, *mut CpaDcOpData, *mut CpaDcRqResults, usize) -> i32;
    fn cpaDcDpGetSessionSize(Handle, *mut CpaDcSessionSetupData, *mut u32) -> i32;
    fn cpaDcDpInitSession(Handle, Handle, *mut CpaDcSessionSetupData) -> i32;
    fn cpaDcDpRemoveSession(Handle, Handle) -> i32;
    fn cpaDcDpRegCbFunc(Handle, extern "C" fn(&CpaDcDpOpData)) -> i32;
    fn cpaDcDpEnqueueOp(*mut CpaDcDpOpData, u32) -> i32;
    fn cpaDcDpEnqueueOpBatch(u32, *mut *mut CpaDcDpOpData, u32) -> i32;
});

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn every_type_and_number_is_as_in_qatlibs_headers() {
        let folder = tempfile::tempdir().unwrap();
        let asserts: String = super::facts()
            .iter()
            .map(|fact| format!("_Static_assert({fact}, \"\");\n"))
            .collect();
        std::fs::write(
            folder.path().join("facts.c"),
            format!("#include <stddef.h>\n#include <cpa.h>\n#include <cpa_dc.h>\n#include <cpa_dc_dp.h>\n{asserts}"),
        )
        .unwrap();
        let headers = concat!(
            "-I",
            env!("CARGO_MANIFEST_DIR"),
            "/../../target/qatlib/usr/include/qat"
        );
        let output = Command::new("gcc")
            .args(["-fsyntax-only", headers, "facts.c"])
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "scripts/install unpacks the headers\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
