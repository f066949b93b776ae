# The routines that trace calls. They are copied into the program right after emberprof_pause, never run here.
#
# A hook pushes one word and calls a routine, which pops it. Each keeps every register and the flags: a compiler that
# sees both sides of a call assumes as much of any that the callee leaves alone. lea, mov and jrcxz change no flag.
#
# A record counts once the head has moved past it. A signal handler could write the same place meanwhile, so the
# supervisor sends a thread that is interrupted between NAME_restart and NAME_done back to NAME_restart.
.pushsection .rodata.emberprof_probe, "a"
.globl emberprof_probes, emberprof_probes_end, emberprof_peek, emberprof_text

# Stack: rdx, rcx, rax, return address, the pushed word. Leaves the record's offset in the ring, over 8, in rcx.
.macro begin_record name
.globl emberprof_\name, emberprof_\name\()_restart, emberprof_\name\()_done
.p2align 5
emberprof_\name:
.L\name:
    push rax
    push rcx
    push rdx
emberprof_\name\()_restart:
.L\name\()_restart:
    mov rax, gs:[{HEAD}]
    mov rcx, gs:[{NEGATED_LIMIT}]
    lea rcx, [rcx + rax]
    jrcxz .L\name\()_full
    movzx ecx, ax
    lea ecx, [rcx + rcx]
.endm

.macro end_record name
    mov rax, gs:[{HEAD}]
    lea rax, [rax + 1]
    mov gs:[{HEAD}], rax
emberprof_\name\()_done:
.L\name\()_done:
    pop rdx
    pop rcx
    pop rax
    ret 8
.L\name\()_full:
    call .Lpause_before
    jrcxz .L\name\()_drop
    jmp .L\name\()_restart
.L\name\()_drop:
    mov rax, gs:[{DROPPED}]
    lea rax, [rax + 1]
    mov gs:[{DROPPED}], rax
    jmp .L\name\()_done
.endm

# An event: 48 bits of the stack pointer, 16 high and 32 low bits of the time, and the pushed number of its meaning.
# For Go, whose stacks move, the low half of the goroutine's address follows 16 bits of the stack pointer.
.macro event name, goroutine
    begin_record \name
    prefetchw gs:[{RING} + rcx*8 + 1024]    # The reader had this line last, maybe on a distant core.
    rdtsc
    mov gs:[{RING} + rcx*8], rsp
.if \goroutine
    mov gs:[{RING} + rcx*8 + 2], r14d
.endif
    mov gs:[{RING} + rcx*8 + 6], dx
    mov gs:[{RING} + rcx*8 + 8], eax
    mov eax, [rsp + 32]
    mov gs:[{RING} + rcx*8 + 12], eax
    end_record \name
.endm

.p2align 5
emberprof_probes:
.Lpause_before:
    .byte 0xe9, 0, 0, 0, 0          # Becomes a jump to emberprof_pause.

    event event, 0
    event go_event, 1

# A word of an argument or a result, for the next event. Its meaning is 0.
    begin_record word
    mov rax, [rsp + 32]
    mov gs:[{RING} + rcx*8], rax
    mov qword ptr gs:[{RING} + rcx*8 + 8], 0
    end_record word

# Sets the zero flag if the word at rsi can be read, and changes rax. Asked to change the signal mask in a way that
# does not exist, the kernel first reads the new mask: EINVAL means that it could, and EFAULT that it could not.
.Lreadable:
    push rcx
    push rdx
    push rdi
    push r10
    push r11
    mov rax, gs:[{LIFELINE}]
    mov eax, [rax]
    and eax, 0x3fffffff
    jz .Lanswer                     # With nobody to read it, a word is not worth a system call.
    mov edi, -1
    xor edx, edx
    mov r10d, 8
    mov eax, 14
    syscall
.Lanswer:
    cmp rax, -22
    pop r11
    pop r10
    pop rdi
    pop rdx
    pop rcx
    ret

# Replaces the pushed address with the word that it points at, or with 0. This alone leaves its word on the stack.
emberprof_peek:
    pushfq
    push rax
    push rsi
    mov rsi, [rsp + 32]
    call .Lreadable
    mov eax, 0
    jne .Lpeeked
    mov rax, [rsi]
.Lpeeked:
    mov [rsp + 32], rax
    pop rsi
    pop rax
    popfq
    ret

# Records the aligned words that hold the string at the pushed address, then their number, then the address.
emberprof_text:
    pushfq
    push rax
    push rcx
    push rsi
    push rdi
    mov rdi, [rsp + 48]             # The next byte to look at.
    xor ecx, ecx
.Lnext_word:
    mov rsi, rdi
    and rsi, -8
    call .Lreadable
    jne .Lend_text
    push qword ptr [rsi]
    call .Lword
    inc ecx
.Lnext_byte:
    cmp byte ptr [rdi], 0
    je .Lend_text
    inc rdi
    test dil, 7
    jnz .Lnext_byte
    cmp ecx, {TEXT_WORDS}
    jb .Lnext_word
.Lend_text:
    push rcx
    call .Lword
    push qword ptr [rsp + 48]
    call .Lword
    pop rdi
    pop rsi
    pop rcx
    pop rax
    popfq
    ret 8
emberprof_probes_end:
.popsection
