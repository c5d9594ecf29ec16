// One function for each kind of instruction that a patch must relocate, or leave in place.
#include "cases.inc"

.balign 4
part seven
  mov x0, 7
  ret
end

case one_instruction
  ret
end

case loop_to_first_instruction
1:add x0, x0, 5
  cmp x0, 40
  b.lt 1b
  ret
end

case starts_with_adrp
  adrp x1, 9f
  ldr x0, [x1, :lo12:9f]
  ret
end

case starts_with_adr
  adr x1, 9f
  ldr x0, [x1]
  ret
end
.pushsection .data
.balign 8
.quad 0
9:.quad 1234
.popsection

case starts_with_cbz
  cbz x0, 1f
  add x0, x0, 10
1:ret
end

case conditional_tail_calls
  tbnz x0, 1, seven
  cmp x0, 1
  b.eq seven
  ret
end

case tail_call
  b seven
end

case indirect_tail_call
  adr x16, seven
  br x16
end

case landing_markers
  hint 34 // bti c
  hint 25 // paciasp
  .cfi_negate_ra_state
  stp x29, x30, [sp, -16]!
  .cfi_def_cfa_offset 16
  bl seven
  ldp x29, x30, [sp], 16
  .cfi_def_cfa_offset 0
  hint 29 // autiasp
  .cfi_negate_ra_state
  ret
end

case switch_without_frame
  adr x1, 1f
  add x1, x1, x0, lsl 2
  br x1
1:add x0, x0, 10
  add x0, x0, 10
  add x0, x0, 10
  ret
end

// The rest must be refused.

case reads_data_in_code
  ldr w0, 1f
  ret
1:ret
end

case points_to_data_in_code
  adr x0, 1f
  ldr w0, [x0]
  ret
1:ret
end

end_of_cases
