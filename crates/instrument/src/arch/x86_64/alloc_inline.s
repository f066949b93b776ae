# The pieces that hooks are put together from, which run in every allocator call. They are copied, never run here.
#
# They keep every register, since a compiler that sees both sides of a call assumes as much of any that the callee
# leaves alone. They change the flags and use the red zone, neither of which outlives a call or a return.
.pushsection .rodata.emberprof_alloc_inline, "a"

.macro piece name
.globl emberprof_\name, emberprof_\name\()_end
emberprof_\name:
.endm

.macro finish name
emberprof_\name\()_end:
.endm

# A piece in six versions of one length, for the six registers that arguments come in.
.macro for_arguments name
    piece \name
.irp argument, rdi, rsi, rdx, rcx, r8, r9
    body_\name \argument
.endr
    finish \name
.endm

# The stack grows down, so a call that is below the one under way is nested in it. One at the same place is its tail
# call, and takes over. Sets the carry flag for a nested call.
    piece is_nested
    cmp rsp, gs:[{OUTER}]
    finish is_nested

.macro body_times argument
    push rax
    mov rax, gs:[{REQUESTED}]
    imul rax, \argument
    mov gs:[{REQUESTED}], rax
    pop rax
.endm
    for_arguments times

# A mapping of a file, or a reservation that cannot be accessed, allocates nothing.
    piece only_memory
    test cl, {MAP_ANONYMOUS}
    jz 1f
    test edx, edx
    jnz 2f
1:  mov dword ptr gs:[{KIND}], 0
2:
    finish only_memory

# A mapping at a fixed address replaces what was there.
    piece if_fixed
    test cl, {MAP_FIXED}
    jz 1f
    .fill {CALL_LENGTH}
1:
    finish if_fixed

# Looks up a block that is about to be freed. It runs between a push and a pop of rax.
.macro body_if_watched argument
    imul rax, \argument, {HASH}
    shr rax, {HASH_SHIFT}
    and rax, gs:[{WATCH_MASK}]
    add rax, gs:[{WATCH_LIST}]
    cmp qword ptr gs:[rax], 0
    je 1f
    mov rax, \argument
    .fill {CALL_LENGTH}
1:
.endm
    for_arguments if_watched

# An exception or a long jump may leave the call that is under way, which then never returns.
    piece abandon
    mov qword ptr gs:[{OUTER}], 0
    finish abandon

# The call jumps on to code whose return is not hooked. If that is an allocator too, it counts in its own right.
    piece hand_over
    cmp rsp, gs:[{OUTER}]
    jne 1f
    mov qword ptr gs:[{OUTER}], 0
1:
    finish hand_over

# A return, where most calls give a small block that is not sampled. The others go to emberprof_returned.
    piece block_return
    cmp rsp, gs:[{OUTER}]
    jne 3f
    cmp byte ptr gs:[{KIND}], {ALLOCATING}
    jne 2f
    test rax, rax
    jz 2f
    push rax
    mov rax, gs:[{REQUESTED}]
    cmp rax, gs:[{LARGE}]
    jae 1f
    add rax, gs:[{POSITION}]
    cmp rax, gs:[{NEXT}]
    jae 1f
    mov gs:[{POSITION}], rax
    inc qword ptr gs:[{ALLOCATIONS}]
    mov qword ptr gs:[{OUTER}], 0
    pop rax
    jmp 3f
1:  pop rax
2:  .fill {RETURNED_LENGTH}
3:
    finish block_return

# A return, where most calls have freed a block.
    piece free_return
    cmp rsp, gs:[{OUTER}]
    jne 2f
    cmp byte ptr gs:[{KIND}], {FREEING}
    jne 1f
    cmp qword ptr gs:[{POINTER}], 1
    sbb qword ptr gs:[{FREES}], -1  # Adds one, unless the pointer is null.
    mov qword ptr gs:[{OUTER}], 0
    jmp 2f
1:  .fill {RETURNED_LENGTH}
2:
    finish free_return

.purgem piece
.purgem finish
.popsection
