// Macros for functions that call_each.c calls.

.macro part name
  .type \name, %function
\name:
  .cfi_startproc
.endm

.macro case name
  .pushsection .data.cases, "aw"
  .quad \name
  .popsection
  part \name
.endm

.macro end
  .cfi_endproc
.endm

.macro end_of_cases
  .section .data.cases, "aw"
  .quad 0
  .section .note.GNU-stack, "", %progbits
.endm

.section .data.cases, "aw"
.balign 8
.globl cases
cases:
.text
