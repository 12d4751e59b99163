; Each turn starts with a barrier that a store of the turn before must not outlast. LLVM 22 drops the waits of a release
; fence there. The test fills in the barrier, and the memory through which the waves talk.

target triple = "amdgcn-amd-amdhsa"

@lds = internal addrspace(3) global [256 x i32] undef, align 16

define amdgpu_kernel void @count(ptr addrspace(1) %out, ptr addrspace(1) %words) "amdgpu-flat-work-group-size"="256,256" {
entry:
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %partner = xor i32 %thread, 255
  %own = getelementptr i32, $pointer $memory, i32 %thread
  %theirs = getelementptr i32, $pointer $memory, i32 %partner
  store i32 1, $pointer %own
  $barrier
  br label %top
top:
  %turn = phi i32 [0, %entry], [%next, %latch]
  $barrier
  %seen = load i32, $pointer %theirs
  $barrier
  %raised = add i32 %seen, 1
  %is_low = icmp slt i32 %raised, 50
  br i1 %is_low, label %raise, label %latch
raise:
  store i32 %raised, $pointer %own
  br label %latch
latch:
  %next = add i32 %turn, 1
  %again = icmp slt i32 %next, 100
  br i1 %again, label %top, label %done
done:
  %result = getelementptr i32, ptr addrspace(1) %out, i32 %thread
  store i32 %seen, ptr addrspace(1) %result
  ret void
}
