# The routines that trace calls. They are copied into the program, never run here.
#
# A hook pushes one word and calls a routine, which pops it. Each keeps every register and the flags: a compiler that
# sees both sides of a call assumes as much of any that the callee leaves alone. lea, mov and jrcxz change no flag.
#
# A signal handler could write the cell that a hook is writing. Its first hook notices, and has the supervisor change
# the handler's saved context, so that a thread between NAME_restart and NAME_done goes back to NAME_restart.
.globl emberprof_peek, emberprof_text, emberprof_handler_event
.globl emberprof_pointer_call, emberprof_after_pointer_call, emberprof_own_start, emberprof_own_end

# Stack: rdx, rcx, rax, return address, the pushed word. Leaves the address of the record's cell in rcx.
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
    mov rcx, gs:[{WRITER}]
    jrcxz 1f
    jmp .L\name\()_interrupted
.L\name\()_full:
    mov ecx, 1
    xchg [rax + 8], rcx             # Claims the link.
    mov rcx, [rax]
    jrcxz 2f
    mov gs:[{CURSOR}], rcx
    jmp 1f
2:  jmp .L\name\()_starved
1:  mov gs:[{WRITER}], rsp
    mov rax, gs:[{CURSOR}]
    lea ecx, [rax + 16]
    movzx ecx, cx
    jrcxz .L\name\()_full
    mov rcx, rax
.endm

.macro end_record name
    lea rcx, [rcx + 16]
    mov gs:[{CURSOR}], rcx
emberprof_\name\()_done:
    mov qword ptr gs:[{WRITER}], 0
.L\name\()_done:
    pop rdx
    pop rcx
    pop rax
    ret 8
.L\name\()_interrupted:
    mov ecx, {INTERRUPTED}
    call .Lrequest
    jmp 3f
.L\name\()_starved:
    mov qword ptr gs:[{WRITER}], 0
    call .Lawait_block
3:  jrcxz 4f
    jmp .L\name\()_restart
4:  mov qword ptr gs:[{WRITER}], 1  # With nobody to read them, later records take the short way here.
    mov rax, gs:[{DROPPED}]
    lea rax, [rax + 1]
    mov gs:[{DROPPED}], rax
    jmp .L\name\()_done
.endm

# An event: 48 bits of the stack pointer, 16 high and 32 low bits of the time, and the pushed number of its meaning.
# For Go, whose stacks move, the low half of the goroutine's address follows 16 bits of the stack pointer.
.macro event name, goroutine
    begin_record \name
    prefetchw [rcx + 1024]          # The reader had this line last, maybe on a distant core.
    rdtsc
    mov [rcx], rsp
.if \goroutine
    mov [rcx + 2], r14d
.endif
    mov [rcx + 6], dx
    mov [rcx + 8], eax
    mov eax, [rsp + 32]
    mov [rcx + 12], eax
    end_record \name
.endm

    event event, 0
    event go_event, 1

# A word of an argument or a result, for the next event. Its meaning is 0.
    begin_record word
    mov rax, [rsp + 32]
    mov [rcx], rax
    mov qword ptr [rcx + 8], 0
    end_record word

# An event only if the function has been called as a signal's handler. The kernel then passes the signal's information
# and the saved context, which lie next to each other just up the stack, whether the handler takes them or not.
emberprof_handler_event:
    push rcx
    mov rcx, rsi
    not rcx
    lea rcx, [rcx + rdx + 1 + {CONTEXT_SIZE}]
    jrcxz 2f
1:  pop rcx
    ret 8
2:  pushfq
    mov rcx, rdx
    sub rcx, rsp
    shr rcx, 16
    popfq
    jrcxz 3f
    jmp 1b
3:  pop rcx
    jmp .Levent

# Records an address that is about to be called and then an event, unless the address is in the binary's own code.
# Stack: the return address, the event's meaning, the address.
emberprof_pointer_call:
    push rax
    push rcx
    seto al
    lahf
    lea rcx, [rip + .Lpatience]     # Becomes the start of that code.
emberprof_own_start:
    cmp [rsp + 32], rcx
    jb 1f
    lea rcx, [rip + .Lpatience]     # Becomes its end.
emberprof_own_end:
    cmp [rsp + 32], rcx
    jae 1f
    add al, 127
    sahf
    pop rcx
    pop rax
    ret 16
1:  cmp gs:[{POINTER_CALL}], rsp
    ja 2f
    mov gs:[{POINTER_CALL}], rsp
2:  add al, 127
    sahf
    pop rcx
    pop rax
    push qword ptr [rsp + 16]
    call .Lword
    push qword ptr [rsp + 8]
    call .Levent
    ret 16

# An event only while such a call is open.
emberprof_after_pointer_call:
    push rcx
    mov rcx, gs:[{POINTER_CALL}]
    jrcxz 2f
    pushfq
    cmp rsp, rcx
    jb 1f
    mov qword ptr gs:[{POINTER_CALL}], 0
1:  popfq
    pop rcx
    jmp .Levent
2:  pop rcx
    ret 8

# Sets the zero flag if the word at rsi can be read, and changes rax. Asked to change the signal mask in a way that
# does not exist, the kernel first reads the new mask: EINVAL means that it could, and EFAULT that it could not.
.Lreadable:
    push rcx
    push rdx
    push rdi
    push r10
    push r11
    xor eax, eax
    call .Lis_supervised
    jz 2f                           # With nobody to read it, a word is not worth a system call.
    lock bts dword ptr gs:[{IN_SYSTEM_CALL}], 0
    cmp gs:[{MAY_PROBE}], eax
    je 1f
    mov edi, -1
    xor edx, edx
    mov r10d, 8
    mov eax, {SYS_RT_SIGPROCMASK}
    syscall
1:  mov dword ptr gs:[{IN_SYSTEM_CALL}], 0
2:  cmp rax, -22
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
