// Functions of the shapes that matter to the patcher. Each takes a number in x0 and gives one back.
// They have pages of their own, for which a test can demand landing pads.
.macro function name
.globl \name
.hidden \name
.type \name, %function
\name:
.endm

.macro end name
.size \name, . - \name
.endm

.section .text.shapes, "ax"
.p2align 16
.globl shapes_start, shapes_end
shapes_start:

    function lone_return
    ret
    end lone_return

    function padded
    hint 34                         // bti c
    add x0, x0, 1
    ret
    end padded

    function signed_calls
    hint 25                         // paciasp
    stp x29, x30, [sp, -16]!
    bl padded
    bl lone_return
    ldp x29, x30, [sp], 16
    hint 29                         // autiasp
    ret
    end signed_calls

// It starts again at its landing pad, which signs, for as long as its argument is even.
    function signed_loop
    hint 25
    add x0, x0, 3
    hint 29
    tbz x0, 0, signed_loop
    ret
    end signed_loop

    function page_first
    adrp x1, counter
    ldr x1, [x1, :lo12:counter]
    add x0, x0, x1
    ret
    end page_first

// Its table looks like instructions.
    function table_inside
    adr x1, 1f
    ldr w1, [x1, 4]
    add x0, x0, x1
    ret
1:  .word 0x14000100, 0xd65f03c0
    end table_inside

    function literal_first
    ldrsw x1, 1f
    add x0, x0, x1
    ret
1:  .word 0xd65f03c0
    end literal_first

    function vector_literal_first
    ldr q1, 1f
    mov x1, v1.d[1]
    add x0, x0, x1
    ret
1:  .word 0xd65f03c0, 0xd65f03c0, 0x94000001, 7
    end vector_literal_first

    function branch_first
    cbz x0, padded
    tbnz x0, 1, lone_return
    b page_first
    end branch_first

    function add_exclusively
    ldaxr x2, [x1]
    add x2, x2, x0
    stlxr w3, x2, [x1]
    cbnz w3, add_exclusively
    mov x0, x2
    ret
    end add_exclusively

    function counts
    adrp x1, counter
    add x1, x1, :lo12:counter
    b add_exclusively
    end counts

    function switches
    and x1, x0, 1
    adr x2, 1f
    add x2, x2, x1, lsl 3
    br x2
1:  hint 36                         // bti j
    ret
    hint 36
    b padded
    end switches

    function through_pointers
    stp x29, x30, [sp, -16]!
    adr x17, padded
    blr x17
    ldp x29, x30, [sp], 16
    adr x16, signed_calls
    br x16
    end through_pointers

// One instruction is elsewhere, as a linker leaves it for an erratum of the Cortex-A53.
    function mended
    add x0, x0, 2
    b veneer
2:  ret
    end mended

    function veneer
    add x0, x0, 5
    b 2b
    end veneer

    function any_system_call
    mov x8, x0
    svc 0
    ret
    end any_system_call

    function exits
    mov x8, 94
    svc 0
    udf 0
    end exits

    function writes
    mov x8, 64
    svc 0
    ret
    end writes

.p2align 16
shapes_end:

.data
.p2align 3
counter:
    .quad 100
.section .note.GNU-stack, "", %progbits
