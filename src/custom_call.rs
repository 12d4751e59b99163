//! The extensions that register the functions of custom calls, and `PJRT_ExecuteContext`, which carries their user data.

use std::sync::Arc;

use handlers::{Function, UserData};
use pjrt_sys::*;

use crate::abi::{self, Handle, handle};
use crate::error::{Result, invalid};

pub struct ExecuteContext(pub Arc<UserData>);
handle!(ExecuteContext, PJRT_ExecuteContext);

pub fn create_context(args: &mut PJRT_ExecuteContext_Create_Args) -> Result<()> {
    args.context = ExecuteContext(Arc::default()).into_raw();
    Ok(())
}

pub unsafe fn destroy_context(args: &mut PJRT_ExecuteContext_Destroy_Args) -> Result<()> {
    ExecuteContext::destroy(args.context)
}

pub unsafe fn add_user_data(args: &mut PJRT_FFI_UserData_Add_Args) -> Result<()> {
    Ok(ExecuteContext::get(args.context)?.0.add(args.user_data.type_id, args.user_data.data as usize)?)
}

pub unsafe fn register_type(args: &mut PJRT_FFI_Type_Register_Args) -> Result<()> {
    let deleter = args.type_info.as_ref().and_then(|info| info.deleter);
    args.type_id = handlers::register_type(&abi::text(args.type_name, args.type_name_size)?, args.type_id, deleter)?;
    Ok(())
}

/// Its traits only say what a handler can put up with, and none of that is done here.
pub unsafe fn register_handler(args: &mut PJRT_FFI_Register_Handler_Args) -> Result<()> {
    let platform = abi::text(args.platform_name, args.platform_name_size)?;
    if !["rocm", "gpu"].contains(&&*platform.to_lowercase()) {
        return Err(invalid!("this plugin calls the handlers of the platform ROCM, and not those of {platform:?}"));
    }
    let function = Function::Typed([0, 0, 0, args.handler as usize]);
    Ok(handlers::register(&abi::text(args.target_name, args.target_name_size)?, function)?)
}

pub unsafe fn register_stages(args: &mut PJRT_Gpu_Register_Custom_Call_Args) -> Result<()> {
    let stages = [args.handler_instantiate, args.handler_prepare, args.handler_initialize, args.handler_execute];
    let function = match (args.api_version, stages.map(|handler| handler as usize)) {
        (0, [0, 0, 0, function]) => Function::Legacy(function),
        (0, _) => return Err(invalid!("a legacy custom call has only an execute stage")),
        (1, stages) => Function::Typed(stages),
        (other, _) => return Err(invalid!("a handler's API version is 0 or 1, and not {other}")),
    };
    Ok(handlers::register(&abi::text(args.function_name, args.function_name_size)?, function)?)
}
