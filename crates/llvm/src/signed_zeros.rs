//! Works around LLVM 22, which rounds an `f32` product to `f16` with `v_fma_mix(a, b, 0)`, and so makes -0 into 0.

use llvm_sys::LLVMInlineAsmDialect::LLVMInlineAsmDialectATT;
use llvm_sys::LLVMOpcode::{LLVMFDiv, LLVMFMul, LLVMFNeg, LLVMFPTrunc};
use llvm_sys::LLVMTypeKind::{LLVMHalfTypeKind, LLVMVectorTypeKind};
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMValueRef;

use crate::module::{Module, chain};

/// The result is the operand, in a vector register.
const UNCHANGED: &str = "=v,0";

/// Hides each such product behind empty assembly. `llvm.arithmetic.fence` fails on values that a wave shares.
pub(crate) fn keep(module: &mut Module<'_>) {
    // SAFETY: the module is alive and ours alone, nothing is removed from it, and each string comes with its length.
    unsafe {
        let builder = LLVMCreateBuilderInContext(LLVMGetModuleContext(module.raw));
        let blocks = module.functions().flat_map(|each| chain(LLVMGetFirstBasicBlock(each), LLVMGetNextBasicBlock));
        let instructions = blocks.flat_map(|block| chain(LLVMGetFirstInstruction(block), LLVMGetNextInstruction));
        for rounding in instructions.filter(|&each| rounds_a_product_to_half(each)) {
            let mut product = LLVMGetOperand(rounding, 0);
            let ty = LLVMFunctionType(LLVMTypeOf(product), &mut LLVMTypeOf(product), 1, 0);
            let constraints = UNCHANGED.as_ptr().cast();
            let length = UNCHANGED.len();
            let assembly = LLVMGetInlineAsm(ty, c"".as_ptr(), 0, constraints, length, 0, 0, LLVMInlineAsmDialectATT, 0);
            LLVMPositionBuilderBefore(builder, rounding);
            LLVMSetOperand(rounding, 0, LLVMBuildCall2(builder, ty, assembly, &mut product, 1, c"".as_ptr()));
        }
        LLVMDisposeBuilder(builder);
    }
}

/// The code generator may make a product of a quotient or a negation too.
///
/// # Safety
/// The instruction is alive.
unsafe fn rounds_a_product_to_half(instruction: LLVMValueRef) -> bool {
    // SAFETY: as the caller promises. A truncation has an operand, and only an instruction is asked for its opcode.
    unsafe {
        let ty = LLVMTypeOf(instruction);
        let element = if LLVMGetTypeKind(ty) == LLVMVectorTypeKind { LLVMGetElementType(ty) } else { ty };
        if LLVMGetInstructionOpcode(instruction) != LLVMFPTrunc || LLVMGetTypeKind(element) != LLVMHalfTypeKind {
            return false;
        }
        let operand = LLVMIsAInstruction(LLVMGetOperand(instruction, 0));
        !operand.is_null() && matches!(LLVMGetInstructionOpcode(operand), LLVMFMul | LLVMFDiv | LLVMFNeg)
    }
}
