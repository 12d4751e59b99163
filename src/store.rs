//! The frontend's key-value store, which all processes share.

use std::ffi::{c_char, c_int};
use std::time::Duration;

use parking_lot::RwLock;
use pjrt_sys::*;

use crate::abi::{self, Handle, Shared};
use crate::error::{Error, make_error};

/// How long closing waits for calls that are under way. None is longer, unless the store has stopped.
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);

/// The callbacks are those of the client's creation, and are gone once the client is.
pub struct Store(RwLock<Option<Shared<PJRT_Client_Create_Args>>>);

impl Store {
    pub fn new(args: &PJRT_Client_Create_Args) -> Option<Self> {
        (args.kv_get_callback.is_some() && args.kv_put_callback.is_some())
            .then(|| Self(RwLock::new(Some(Shared(*args)))))
    }

    pub fn close(&self) {
        if let Some(mut callbacks) = self.0.try_write_for(CLOSE_PATIENCE) {
            *callbacks = None;
        }
    }

    /// Makes a call, and gives `None` if it fails with one of the `expected` codes.
    fn call<T>(
        &self,
        expected: &[PJRT_Error_Code],
        body: impl FnOnce(&PJRT_Client_Create_Args, *mut PJRT_CallbackError) -> Result<T, Box<Error>>,
    ) -> runtime::Result<Option<T>> {
        let callbacks = self.0.read();
        let callbacks =
            callbacks.as_ref().ok_or_else(|| runtime::Error::Unfit("the client has been destroyed".into()))?;
        let mut make_error: PJRT_CallbackError = Some(make_error);
        match body(&callbacks.0, &mut make_error) {
            Ok(value) => Ok(Some(value)),
            Err(error) if expected.contains(&error.code) => Ok(None),
            Err(error) => Err((*error).into()),
        }
    }
}

unsafe fn call_back<A>(
    callback: Option<unsafe extern "C" fn(*mut A) -> *mut PJRT_Error>,
    args: &mut A,
) -> Result<(), Box<Error>> {
    callback.and_then(|callback| Error::take(callback(args))).map_or(Ok(()), Err)
}

unsafe fn take_value(start: *mut c_char, size: usize, deleter: Option<unsafe extern "C" fn(*mut c_char)>) -> Vec<u8> {
    let value = abi::bytes(start, size).unwrap_or_default().to_vec();
    if let Some(deleter) = deleter {
        deleter(start);
    }
    value
}

impl runtime::Store for Store {
    fn put(&self, key: &str, value: &[u8]) -> runtime::Result<bool> {
        // SAFETY: the callback is live, and so is all that the arguments point to.
        let stored = self.call(&[PJRT_Error_Code_ALREADY_EXISTS], |client, callback_error| unsafe {
            let mut args =
                PJRT_KeyValuePutCallback_Args { callback_error, user_arg: client.kv_put_user_arg, ..abi::sized() };
            (args.key, args.key_size) = abi::lend_text(key);
            (args.value, args.value_size) = (value.as_ptr().cast(), value.len());
            call_back(client.kv_put_callback, &mut args)
        });
        stored.map(|stored| stored.is_some())
    }

    fn get(&self, key: &str, wait: Duration) -> runtime::Result<Option<Vec<u8>>> {
        /// For a frontend that can only wait: long enough for its answer to arrive.
        const SHORTEST_WAIT: Duration = Duration::from_millis(100);
        let (key, key_size) = abi::lend_text(key);
        // SAFETY: as in `put`.
        self.call(&[PJRT_Error_Code_NOT_FOUND, PJRT_Error_Code_DEADLINE_EXCEEDED], |client, callback_error| unsafe {
            if wait.is_zero() && client.kv_try_get_callback.is_some() {
                let user_arg = client.kv_try_get_user_arg;
                let mut args =
                    PJRT_KeyValueTryGetCallback_Args { key, key_size, callback_error, user_arg, ..abi::sized() };
                call_back(client.kv_try_get_callback, &mut args)?;
                return Ok(take_value(args.value, args.value_size, args.value_deleter_callback));
            }
            let timeout_in_ms = c_int::try_from(wait.max(SHORTEST_WAIT).as_millis()).unwrap_or(c_int::MAX);
            let user_arg = client.kv_get_user_arg;
            let mut args = PJRT_KeyValueGetCallback_Args {
                key,
                key_size,
                timeout_in_ms,
                callback_error,
                user_arg,
                ..abi::sized()
            };
            call_back(client.kv_get_callback, &mut args)?;
            Ok(take_value(args.value, args.value_size, args.value_deleter_callback))
        })
    }
}
