// One function for each shape of code that a patch could break. There is no padding but where shown.
#include "cases.inc"
.intel_syntax noprefix

.macro save register
  push \register
  .cfi_adjust_cfa_offset 8
.endm

.macro restore register
  pop \register
  .cfi_adjust_cfa_offset -8
.endm

// Straight code that is long enough for a jump.
.macro filler
  movabs r8, 1
.endm

// Ends a function with room for a jump.
.macro give value
  mov eax, \value
  ret
.endm

part seven
  give 7
end

case loop_into_prologue
  xor eax, eax
1:add rax, 3
  dec rdi
  jns 1b
  filler
  ret
end

case loop_to_first_byte
1:add rdi, 5
  cmp rdi, 40
  jl 1b
  lea rax, [rdi + 1]
  ret
end

case adjacent_relative_tables
  lea rdx, [rip + 8f]
  lea rcx, [rip + 9f]
  test edi, 2
  cmovnz rdx, rcx
  and edi, 1
  movsxd rcx, dword ptr [rdx + rdi * 4]
  xor eax, eax
  add rcx, rdx
  jmp rcx
1:add eax, 1000
2:add eax, 1000
3:inc eax
4:inc eax
  ret
  .nops 2
end
.pushsection .rodata
.balign 4
8:.long 1b - 8b, 2b - 8b
9:.long 3b - 9b, 4b - 9b
.popsection

case table_with_cold_first_entry
  save rbx
  lea rdx, [rip + 9f]
  and edi, 1
  movsxd rcx, dword ptr [rdx + rdi * 4]
  add rcx, rdx
  jmp rcx
2:restore rbx
  give 2
end
part table_with_cold_first_entry.cold
  .cfi_def_cfa_offset 16
1:restore rbx
  give 1
end
.pushsection .rodata
9:.long 1b - 9b, 2b - 9b
.popsection

case computed_goto
  lea rdx, [rip + 9f]
  and edi, 1
  xor eax, eax
  jmp [rdx + rdi * 8]
1:add eax, 1000
2:inc eax
  ret
  .nops 2
end
.pushsection .data
.balign 8
9:.quad 1b, 2b
.popsection

case jump_over_lock
  mov qword ptr [rsp - 8], 5
  lea rdx, [rsp - 8]
  xor eax, eax
  test edi, edi
  jz 1f
  lock
1:xadd [rdx], eax
  ret
  .nops 4
end

part one_byte
  ret
end
.nops 4

case calls_at_second_byte
  save rdi
  call one_byte
  filler
  restore rax
  ret
end

case rep_ret
  lea rax, [rdi + 100]
  rep ret
end

case landing_marker
  endbr64
  lea rax, [rdi + 1000]
  ret
end

case short_conditional_tail_call
  test edi, edi
  jz rep_ret
  give 3
end

case far_conditional_tail_call
  cmp edi, 1000
  {disp32} jl seven
  give 4
end

case indirect_tail_call
  lea rax, [rip + seven]
  jmp rax
end

case tail_call_through_memory
  jmp [rip + 9f]
end
.pushsection .data
9:.quad seven
.popsection

case displaced_operand_with_constant
  add dword ptr [rip + 9f], 3
  mov eax, [rip + 9f]
  ret
end
.pushsection .data
9:.long 0
.popsection

case jump_to_return
  mov eax, 1
  test edi, edi
  jz 1f
  call seven
  lea eax, [rax + rdi + 1000]
1:ret
end

case returns_after_call_with_no_padding
  save rbx
  filler
  .nops 130
  filler
  call seven
  restore rbx
  ret
end

case makes_system_call
  mov eax, 24 // sched_yield
  syscall
  add eax, 1000
  ret
end

// The flags and the red zone are live at the jump to the cold part, and at the jump back.
case state_at_cold_jump
  mov [rsp - 128], rdi
  cmp edi, 1
  jae 2f
1:setz al
  movzx eax, al
  add rax, [rsp - 128]
  ret
end
part state_at_cold_jump.cold
2:jnz 3f
  jmp 1b
3:mov rax, [rsp - 128]
  ret
end

case never_returns_on_one_path
  test rdi, rdi
  js 1f
  give 5
1:save rax
  call abort@PLT
end

// Code with no FDE jumps into this function, past its first instruction.
part entered_from_code_without_fde
  xor edi, edi
.Lpast_first:
  lea rax, [rdi + 1000]
  ret
end
.nops 10

without_fde:
  jmp .Lpast_first

case calls_code_without_fde
  filler
  jmp without_fde
end

// The rest must be refused.

case falls_through
  add rdi, 1000
end
part fallen_into
  lea rax, [rdi + 1000]
  ret
end

case shares_code
  add rdi, 1000
  jmp 1f
end
case shared_with
  add rdi, 2000
1:lea rax, [rdi + 1000]
  ret
end

case reads_data_in_code
  mov rax, [rip + 1f]
  ret
1:.quad 0xc3c3c3c3c3c3c3c3
end

case points_to_data_in_code
  lea rax, [rip + 1f]
  mov rax, [rax]
  ret
1:.quad 0xc390909090909090
end

case has_invalid_bytes
  give 6
  .byte 0x06
end

case has_unreached_code
  give 6
  give 7
end

case jumps_by_arithmetic
  lea rax, [rip + jumps_by_arithmetic]
  add rax, 1f - jumps_by_arithmetic
  jmp rax
1:give 8
end

case retpoline
  lea rax, [rip + seven]
  call 2f
1:pause
  jmp 1b
2:mov [rsp], rax
  ret
end

case restartable_sequence
  filler
1:mov eax, 9
2:ret
3:give 10
end
.pushsection __rseq_cs, "aw"
.balign 32
.quad 0, 1b, 2b - 1b, 3b
.popsection

part keeps_frame
  save rbx
  jmp seven
end

part too_short
  ret
end

part last
  give 0
end

end_of_cases
