# The routine that writes the record of a probe in a runtime's heap. It is copied into the program, never run here.
.globl emberprof_probed

# Writes a record of the kind in eax. Changes rax, and gives ecx = 0 if the recorder is gone.
# Stack: our return address, the probed function's address, three details, the amount, and the program's rcx and rax.
# The record is built below those, so that one copy takes it and the program's frames above it: the kind, the position
# that the sampler has reached or 0, the stack and thread pointers, and the other thirteen registers.
emberprof_probed:
    call .Lis_supervised
    jnz 1f
    mov qword ptr gs:[{LARGE} + {HEAP_SAMPLER}], -1
    mov qword ptr gs:[{NEXT} + {HEAP_SAMPLER}], -1
    mov qword ptr gs:[{COUNTDOWN}], 0x7fffffff
    ret
1:
.irp register, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rbx, rdx
    push \register
.endr
    xor ecx, ecx
    cmp gs:[{READS_THREAD_POINTER}], ecx
    je 1f
    rdfsbase rcx
1:  push rcx
    lea rcx, [rsp + {PROBED_LENGTH} - 8 * 3]
    push rcx
    xor edi, edi
    test eax, {PICKED}
    jz 1f
    mov rcx, [rsp + 8 * 20]
    cmp rcx, gs:[{LARGE} + {HEAP_SAMPLER}]
    cmovb rdi, gs:[{NEXT} + {HEAP_SAMPLER}]
1:  push rdi
    push rax
    test eax, {PICKED}
    jz 7f
    advance_sampler {HEAP_SAMPLER}

7:  mov edx, [rsp]
    mov r8, gs:[{STACK_TOP}]
    mov rcx, gs:[{STACK_SPAN}]
    test edx, {COPIES}
    jnz 1f
    test edx, {COPIES_TO_DETAIL}
    jz 2f
    mov r8, [rsp + 8 * 21]
    mov ecx, {MAX_COPY}
1:  sub r8, [rsp + 8 * 2]
    lea rax, [r8 - 1]
    cmp rax, rcx
    jae 2f
    add r8, {PROBED_LENGTH}
    call .Lalloc_publish
    jmp 3f
2:  mov r8d, {PROBED_LENGTH}
    call .Lalloc_publish
    test dword ptr [rsp], {WAITS}
    jz 3f
    call .Lalloc_await_reader
3:  add rsp, 8 * 4
.irp register, rdx, rbx, rsi, rdi, rbp, r8
    pop \register
.endr
    add rsp, 8 * 7
    jmp .Lis_supervised
emberprof_routines_end:
