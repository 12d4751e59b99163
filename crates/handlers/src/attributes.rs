//! A call's attributes as the tree of C structs that a handler reads.

use std::any::Any;
use std::ffi::c_void;

use executable::{Attribute, Attributes};

use crate::bindings::*;

pub struct Encoded {
    pub root: XLA_FFI_Attrs,
    /// All that the tree points to.
    parts: Vec<Box<dyn Any>>,
}

// SAFETY: the parts are plain data, and nothing writes them once the tree is built.
unsafe impl Send for Encoded {}
// SAFETY: as above.
unsafe impl Sync for Encoded {}

impl Encoded {
    pub fn new(attributes: &Attributes) -> Self {
        let mut encoded = Self { root: XLA_FFI_Attrs::default(), parts: Vec::new() };
        encoded.root = encoded.dictionary(attributes);
        encoded
    }

    fn keep<T: 'static>(&mut self, mut items: Vec<T>) -> *mut T {
        let start = items.as_mut_ptr();
        self.parts.push(Box::new(items));
        start
    }

    /// They are aligned for any type, and a zero follows them.
    fn bytes(&mut self, bytes: &[u8]) -> *mut c_void {
        let mut words = vec![0u128; bytes.len() / size_of::<u128>() + 1];
        // SAFETY: the words have room for the bytes, and any bits are a valid word.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), words.as_mut_ptr().cast(), bytes.len()) };
        self.keep(words).cast()
    }

    fn span(&mut self, bytes: &[u8]) -> *mut XLA_FFI_ByteSpan {
        let span = XLA_FFI_ByteSpan { ptr: self.bytes(bytes).cast(), len: bytes.len() };
        self.keep(vec![span])
    }

    /// Handlers search the names, which the map has sorted.
    fn dictionary(&mut self, attributes: &Attributes) -> XLA_FFI_Attrs {
        let names = attributes.keys().map(|name| self.span(name.as_bytes())).collect();
        let (types, values) = attributes.values().map(|value| self.value(value)).unzip();
        XLA_FFI_Attrs {
            struct_size: XLA_FFI_Attrs_STRUCT_SIZE as usize,
            size: attributes.len() as i64,
            types: self.keep(types),
            names: self.keep(names),
            attrs: self.keep(values),
            ..Default::default()
        }
    }

    fn value(&mut self, attribute: &Attribute) -> (XLA_FFI_AttrType, *mut c_void) {
        match attribute {
            Attribute::Scalar(dtype, bits) => {
                let scalar = XLA_FFI_Scalar { dtype: dtype.xla_number(), value: self.bytes(&bits.to_le_bytes()) };
                (XLA_FFI_AttrType_SCALAR, self.keep(vec![scalar]).cast())
            }
            Attribute::Array(dtype, bytes) => {
                let size = bytes.len() / dtype.bytes().max(1) as usize;
                let array = XLA_FFI_Array { dtype: dtype.xla_number(), size, data: self.bytes(bytes) };
                (XLA_FFI_AttrType_ARRAY, self.keep(vec![array]).cast())
            }
            Attribute::String(bytes) => (XLA_FFI_AttrType_STRING, self.span(bytes).cast()),
            Attribute::Dictionary(inner) => {
                let dictionary = self.dictionary(inner);
                (XLA_FFI_AttrType_DICTIONARY, self.keep(vec![dictionary]).cast())
            }
        }
    }
}
