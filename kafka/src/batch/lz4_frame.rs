//! liblz4's frame decoder, from a slice to the end of a vector. The `lz4` crate's reader would copy the input twice,
//! clear the output first, and allocate for each frame.

use std::io;

use lz4::liblz4::{
    LZ4F_VERSION, LZ4F_createDecompressionContext, LZ4F_decompress, LZ4F_freeDecompressionContext,
    LZ4FDecompressionContext, check_error,
};

pub(super) struct FrameDecoder(LZ4FDecompressionContext);

// SAFETY: the context is reached only through `&mut self`.
unsafe impl Sync for FrameDecoder {}

impl FrameDecoder {
    pub fn new() -> io::Result<Self> {
        let mut context = LZ4FDecompressionContext(std::ptr::null_mut());
        // SAFETY: the call only writes a new context's address to `context`.
        check_error(unsafe { LZ4F_createDecompressionContext(&mut context, LZ4F_VERSION) })?;
        Ok(Self(context))
    }

    /// Takes from the front of `packed` until it is used up or `out` is at its capacity. Gives whether the frame has
    /// ended.
    pub fn advance(&mut self, packed: &mut &[u8], out: &mut Vec<u8>) -> io::Result<bool> {
        let room = out.spare_capacity_mut();
        let (mut written, mut read, options) = (room.len(), packed.len(), std::ptr::null());
        // SAFETY: the context is live, and each pointer goes with its slice's length. With no options, liblz4 keeps no
        // pointer into either, so `out` may move before the next call.
        let wanted = check_error(unsafe {
            LZ4F_decompress(self.0, room.as_mut_ptr().cast(), &mut written, packed.as_ptr(), &mut read, options)
        })?;
        // SAFETY: liblz4 has filled the first `written` bytes of the room.
        unsafe { out.set_len(out.len() + written) };
        *packed = &packed[read..];
        Ok(wanted == 0)
    }
}

impl Drop for FrameDecoder {
    fn drop(&mut self) {
        // SAFETY: the context is live, and is not used again.
        unsafe { LZ4F_freeDecompressionContext(self.0) };
    }
}
