//! The extension for transfers between processes. Its header is C++, so this is not generated. It has the fields that
//! every supported jaxlib sends; later ones add more at the end.

use crate::*;

pub type Slot<A> = Option<unsafe extern "C" fn(*mut A) -> *mut PJRT_Error>;

#[repr(C)]
pub struct Extension {
    pub base: PJRT_Extension_Base,
    /// These two make up an older protocol, which jaxlib uses only if the other two are not implemented.
    pub make_receive_buffers: Slot<std::ffi::c_void>,
    pub copy_to_remote_device: Option<unsafe extern "C" fn(*mut std::ffi::c_void)>,
    pub receive_buffers: Slot<ReceiveBuffersArgs>,
    pub send_buffers: Slot<SendBuffersArgs>,
}

/// Each list has `count` entries.
#[repr(C)]
pub struct SendBuffersArgs {
    pub struct_size: usize,
    pub extension_start: *mut PJRT_Extension_Base,
    pub client: *mut PJRT_Client,
    pub count: usize,
    pub buffers: *const *mut PJRT_Buffer,
    pub destinations: *const i32,
    pub keys: *const i64,
    /// For the plugin to fill.
    pub events: *mut *mut PJRT_Event,
}

/// Each list has `count` entries.
#[repr(C)]
pub struct ReceiveBuffersArgs {
    pub struct_size: usize,
    pub extension_start: *mut PJRT_Extension_Base,
    pub client: *mut PJRT_Client,
    pub count: usize,
    pub ranks: *const usize,
    pub dimensions: *const *const i64,
    pub element_types: *const PJRT_Buffer_Type,
    pub layouts: *const *mut PJRT_Buffer_MemoryLayout,
    pub device: *mut PJRT_Device,
    pub sources: *const i32,
    pub keys: *const i64,
    /// For the plugin to fill.
    pub buffers: *mut *mut PJRT_Buffer,
}
