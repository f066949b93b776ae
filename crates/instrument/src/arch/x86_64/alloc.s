# The routines for the rare allocator calls that the recorder must hear of. They are copied into the program, never
# run here. Each keeps all registers, but not the flags.
#
# Once the recorder is gone, threads may share an area. So an address that was read from the area is followed only if
# the recorder was still alive afterwards, or if it lies in the area's own mapping.
.globl emberprof_returned, emberprof_freeing, emberprof_unmapping, emberprof_routines_end
.globl emberprof_publish, emberprof_published

.macro save_scratch
.irp register, rax, rcx, rdx, rsi, rdi, r8
    push \register
.endr
.endm

.macro restore_scratch
.irp register, r8, rdi, rsi, rdx, rcx, rax
    pop \register
.endr
.endm

# Leaves in rcx the distance from the area to a block's slot in the watch list. A slot holds 0, the address of one
# sampled block that is live, or the negated number of them if it has had several at once.
.macro find_slot block
    imul rcx, \block, {HASH}
    shr rcx, {HASH_SHIFT}
    and rcx, gs:[{WATCH_MASK}]
    add rcx, gs:[{WATCH_LIST}]
.endm

# Moves a byte sampler on after a sample, which has reached the position rdi or else is large and has 0 there.
# Changes rax, rcx, rdx and rdi.
.macro advance_sampler sampler
    mov rcx, gs:[{LARGE} + \sampler]
    dec qword ptr gs:[{GRACE} + \sampler]
    jns 4f
    mov rax, rcx                    # The interval grows by a 256th with each sample.
    shr rax, 8
    lea rcx, [rcx + rax + 1]
    cmp rcx, gs:[{MAX_SIZE} + \sampler]
    cmova rcx, gs:[{MAX_SIZE} + \sampler]
    mov gs:[{LARGE} + \sampler], rcx
4:  test rdi, rdi
    jz 5f
    movabs rax, 6364136223846793005 # Knuth's linear congruential generator, of which the high bits are used.
    imul rax, gs:[{RANDOM} + \sampler]
    inc rax
    mov gs:[{RANDOM} + \sampler], rax
    lea rdx, [2 * rcx + 1]
    mul rdx
    add rdi, rcx                    # From one to three times LARGE, so that no small block holds two sampled bytes.
    add rdi, rdx
    mov gs:[{NEXT} + \sampler], rdi
5:
.endm

# Counts the outermost call, which returns rax, and samples it if its turn has come.
# Stack: our return address, the address of the hooked function, that function's return address.
emberprof_returned:
    save_scratch
    mov edx, gs:[{KIND}]
    mov rsi, gs:[{REQUESTED}]
    mov rdi, gs:[{POINTER}]
    call .Lis_supervised
    jz .Lalloc_retire
    test dl, {STORING}
    jz 1f
    test eax, eax
    jnz .Lalloc_counted
    mov rax, [rdi]
1:  test dl, {ALLOCATING}
    jz 2f
    lea rcx, [rax + 1]              # Failure is 0, or -1 from mmap.
    cmp rcx, 1
    ja 2f
    test rsi, rsi
    jnz .Lalloc_failed
    and edx, {FREEING}              # realloc(block, 0) has only freed.
2:  test dl, {FREEING}
    jz 3f
    cmp rdi, 1
    sbb qword ptr gs:[{FREES}], -1
3:  test dl, {ALLOCATING}
    jz .Lalloc_counted
    inc qword ptr gs:[{ALLOCATIONS}]
    xor edi, edi
    cmp rsi, gs:[{LARGE}]
    jae .Lalloc_sample
    add gs:[{POSITION}], rsi
    mov rdi, gs:[{NEXT}]
    cmp gs:[{POSITION}], rdi
    jb .Lalloc_counted

# The record is built on the stack, so that one copy takes it and the program's frames above it:
# the kind, the block, its size, the position that it has reached or 0, the stack and thread pointers, the registers
# that calls preserve, the six scratch registers, and the three words that this routine began with.
.Lalloc_sample:
.irp register, r15, r14, r13, r12, rbp, rbx
    push \register
.endr
    xor ecx, ecx
    cmp gs:[{READS_THREAD_POINTER}], ecx
    je 1f
    rdfsbase rcx
1:  push rcx
    lea rcx, [rsp + 8 * 15]
    push rcx
    push rdi
    push rsi
    push rax
    push rdx

    test dl, {PAGES}                # The recorder hears of every munmap anyway.
    jnz 3f
    mov rsi, rax
    find_slot rsi
    mov rax, gs:[rcx]
1:  mov rdx, rsi
    test rax, rax
    jz 2f
    lea rdx, [rax - 1]
    js 2f
    mov rdx, -2
2:  lock cmpxchg gs:[rcx], rdx
    jne 1b

3:  advance_sampler 0

    mov r8, gs:[{STACK_TOP}]
    sub r8, [rsp + 8 * 4]
    lea rax, [r8 - 1]
    cmp rax, gs:[{STACK_SPAN}]
    jae 6f
    add r8, {SAMPLE_LENGTH}
    call .Lalloc_publish
    jmp 8f
6:  mov r8d, {SAMPLE_LENGTH}        # With no copy, the thread stands still until its record has been read.
    call .Lalloc_publish
    call .Lalloc_await_reader
8:  add rsp, 8 * 12
.Lalloc_counted:
    mov qword ptr gs:[{OUTER}], 0
    restore_scratch
    ret 8
.Lalloc_retire:
    mov qword ptr gs:[{LARGE}], -1
    mov qword ptr gs:[{NEXT}], -1
    jmp .Lalloc_counted

# A call that fails keeps the block that it was given. The thread waits until that is on the watch list again.
.Lalloc_failed:
    test edx, {REPORTED}
    jz .Lalloc_counted
    push 0
    push rdi
    push {KEPT}
    mov r8d, 8 * 3
    call .Lalloc_publish
    call .Lalloc_await_reader
    add rsp, 8 * 3
    jmp .Lalloc_counted

# Waits until all records have been read. Changes rax and rcx.
.Lalloc_await_reader:
    mov rax, gs:[{CURSOR}]
    cmp rax, gs:[{RELEASED}]
    je 1f
    call .Lpause
    jnz .Lalloc_await_reader
1:  ret

# Reports the block at rax, which is about to be freed, if it may have been sampled. The record is the kind, the block,
# whether its slot still counts it, and perhaps its header. A slot with one block is emptied at once, since the address
# will be back soon.
emberprof_freeing:
    save_scratch
    mov rsi, rax
    find_slot rsi
    mov rdx, gs:[rcx]
    cmp rdx, rax
    je 1f
    test rdx, rdx
    jns .Lalloc_reported
1:  xor edx, edx
    lock cmpxchg gs:[rcx], rdx
    setne dl
    cmp qword ptr gs:[{COPIES_HEADERS}], 0
    je 2f
    test rsi, rsi
    jz 2f
    mov eax, esi                    # The next page may not be mapped.
    and eax, 4095
    cmp eax, 4096 - 8 * {HEADER_WORDS}
    ja 2f
    mov ecx, {HEADER_WORDS}
4:  push qword ptr [rsi + 8 * rcx - 8]
    loop 4b
    push rdx
    push rsi
    push {FREEING}
    or dword ptr gs:[{KIND}], {REPORTED}
    mov r8d, 8 * (3 + {HEADER_WORDS})
    call .Lalloc_publish
    add rsp, 8 * (3 + {HEADER_WORDS})
    jmp .Lalloc_reported
2:  push rdx
    push rsi
    push {FREEING}
    jmp .Lalloc_report

# Reports that the rsi bytes at rdi are about to be unmapped. The record is the kind and those two.
emberprof_unmapping:
    save_scratch
    push rsi
    push rdi
    push {FREEING} + {PAGES}
.Lalloc_report:
    or dword ptr gs:[{KIND}], {REPORTED}
    mov r8d, 8 * 3
    call .Lalloc_publish
    add rsp, 8 * 3
.Lalloc_reported:
    restore_scratch
    ret

# Appends the length r8, the time, and that many bytes from above the return address, in whole cells of one block.
# A length of -1 says that the next record is in the next block, and there is always a cell left for that.
# Changes rax, rcx, rdx, rsi and rdi. Signal handlers are dealt with as they are for the records of calls.
emberprof_publish:
.Lalloc_publish:
    cmp qword ptr gs:[{WRITER}], 0
    jne 3f
    mov gs:[{WRITER}], rsp
1:  mov rdi, gs:[{CURSOR}]
    lea rsi, [r8 + 31]
    and rsi, -16
    movzx eax, di
    add rax, rsi
    cmp rax, {LINK}
    jb 2f
    mov qword ptr [rdi], -1
    mov rax, rdi
    mov ax, {LINK}
    lock bts dword ptr [rax + 8], 0 # Claims the link.
    mov rcx, [rax]
    test rcx, rcx
    jz 4f
    mov gs:[{CURSOR}], rcx
    jmp 1b
2:  lfence                          # The time orders one thread's free after another's allocation.
    rdtsc
    mov [rdi], r8
    mov [rdi + 8], eax
    mov [rdi + 12], edx
    lea rdx, [rdi + rsi]
    add rdi, 16
    lea rsi, [rsp + 8]
    mov rcx, r8
    rep movsb
    mov gs:[{CURSOR}], rdx
emberprof_published:
    mov qword ptr gs:[{WRITER}], 0
    ret
3:  mov ecx, {INTERRUPTED}
    call .Lrequest
    jmp 5f
4:  mov qword ptr gs:[{WRITER}], 0
    call .Lawait_block
5:  test ecx, ecx
    jnz .Lalloc_publish
    ret
