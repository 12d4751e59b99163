//! Users' types, and the objects of them that handlers keep as state or find as user data.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::{Result, error};

pub type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

/// jaxlib counts from 1 for the CPU, and a type that serves both platforms has one number.
const FIRST_TYPE_ID: i64 = 1 << 40;

static TYPES: Mutex<BTreeMap<String, (i64, Deleter)>> = Mutex::new(BTreeMap::new());

/// Gives the type's number, which is `id` unless that is zero.
///
/// # Safety
/// The deleter must free an object of the type, and stay loaded.
pub unsafe fn register_type(name: &str, id: i64, deleter: Deleter) -> Result<i64> {
    let mut types = TYPES.lock();
    let rival = types.iter().find(|(own, (number, _))| id != 0 && (*own == name) != (*number == id));
    if let Some((own, (number, _))) = rival {
        return Err(error!(
            XLA_FFI_Error_Code_ALREADY_EXISTS,
            "the type {own:?} is registered as number {number} already"
        ));
    }
    let unused = types.values().map(|(number, _)| number.saturating_add(1)).fold(FIRST_TYPE_ID, i64::max);
    Ok(types.entry(name.into()).or_insert((if id == 0 { unused } else { id }, deleter)).0)
}

struct Object {
    type_id: i64,
    address: usize,
    deleter: Deleter,
}

impl Drop for Object {
    fn drop(&mut self) {
        if let Some(delete) = self.deleter {
            // SAFETY: the handler has given the object up, and the deleter is that of its type.
            unsafe { delete(self.address as *mut c_void) }
        }
    }
}

/// What one stage of a handler has left for the later ones.
#[derive(Default)]
pub struct State(OnceLock<Object>);

/// That of the stages `prepare` and `initialize` at one call site, which lasts one run.
#[derive(Default)]
pub struct RunState(pub(crate) [State; 2]);

impl State {
    /// If this fails, the object stays the caller's.
    pub unsafe fn set(&self, type_id: i64, address: usize) -> Result<()> {
        let deleter = TYPES.lock().values().find(|(number, _)| *number == type_id).map(|(_, deleter)| *deleter);
        let deleter = deleter.ok_or_else(|| {
            error!(
                XLA_FFI_Error_Code_FAILED_PRECONDITION,
                "the type of its state is not registered; use `jax.ffi.register_ffi_type` for the platform ROCM"
            )
        })?;
        self.0.set(Object { type_id, address, deleter }).map_err(|refused| {
            std::mem::forget(refused);
            error!(XLA_FFI_Error_Code_FAILED_PRECONDITION, "its state is set already")
        })
    }

    pub fn get(&self, type_id: i64) -> Result<usize> {
        match self.0.get() {
            Some(object) if object.type_id == type_id => Ok(object.address),
            Some(_) => Err(error!(XLA_FFI_Error_Code_INVALID_ARGUMENT, "its state is of another type")),
            None => Err(error!(XLA_FFI_Error_Code_NOT_FOUND, "its state is not set")),
        }
    }
}

/// The addresses that a frontend offers the handlers of a run, by their types. The objects stay its own.
#[derive(Default)]
pub struct UserData(Mutex<BTreeMap<i64, usize>>);

impl UserData {
    pub fn add(&self, type_id: i64, address: usize) -> Result<()> {
        if *self.0.lock().entry(type_id).or_insert(address) != address {
            return Err(error!(XLA_FFI_Error_Code_ALREADY_EXISTS, "there is user data of type {type_id} already"));
        }
        Ok(())
    }

    pub(crate) fn get(&self, type_id: i64) -> Option<usize> {
        self.0.lock().get(&type_id).copied()
    }
}
