# Routines by which a thread calls on the supervisor. They are copied into the program, never run here.
# Like all hooks they keep the program's state only on its stack, and below the stack pointer only by pushing.
.globl emberprof_routines, emberprof_loaded, emberprof_before_call, emberprof_after_call
.p2align 6
emberprof_routines:

# Sleeps until the supervisor wakes this thread, or for half a second, after which it may have died. A shorter time
# would let some thousands of waiting threads take all processors from the supervisor that they wait for.
# The first call only says that the thread is about to sleep. Its caller then looks again, so no wake-up is missed.
# Gives ecx = 0 and the zero flag if the supervisor is gone. Keeps all other registers.
.Lpause:
    call .Lis_supervised
    jz 3f
    lock bts dword ptr gs:[{ASLEEP}], 0
    jnc 2f
    pause
    lock bts dword ptr gs:[{IN_SYSTEM_CALL}], 0
    cmp dword ptr gs:[{MAY_SLEEP}], 0
    je 1f
.irp register, rax, rdx, rsi, rdi, r10, r11
    push \register
.endr
    mov rdi, gs:[{SELF}]            # futex(&asleep, FUTEX_WAIT, 1, &patience)
    add rdi, {ASLEEP}
    xor esi, esi
    mov edx, 1
    lea r10, [rip + .Lpatience]
    mov eax, {SYS_FUTEX}
    syscall
.irp register, r11, r10, rdi, rsi, rdx, rax
    pop \register
.endr
1:  mov dword ptr gs:[{IN_SYSTEM_CALL}], 0
2:  or ecx, 1
3:  ret
.Lpatience:
    .quad 0, 500000000

# Gives ecx = 0 and the zero flag if the supervisor is gone.
.Lis_supervised:
    mov rcx, gs:[{LIFELINE}]
    mov ecx, [rcx]
    and ecx, 0x3fffffff             # Drops the futex's two flags, which leaves its owner.
    ret

# Makes the request of the kind in rcx, with the details in rax, rdi, rsi and rdx, and waits for the answer.
# A signal handler may make one of its own meanwhile, after which this one is made again.
# A breakpoint would be simpler, but would kill the program once the supervisor is gone.
# Gives ecx = 0 if the supervisor is gone. Keeps all other registers and the flags.
.Lrequest:
    pushfq
    push r11
    mov r11, rsp
    shl r11, 8
    or r11, rcx
    call .Lis_supervised
    jz 3f
    mov qword ptr gs:[{ANSWER}], 0
1:  cmp gs:[{REQUEST}], r11
    je 2f
    cmp gs:[{ANSWER}], r11
    je 3f
    mov gs:[{DETAILS}], rax
    mov gs:[{DETAILS} + 8], rdi
    mov gs:[{DETAILS} + 16], rsi
    mov gs:[{DETAILS} + 24], rdx
    mov gs:[{REQUEST}], r11
2:  call .Lpause
    jnz 1b
3:  pop r11
    popfq
    ret

# Waits a while for the link of the block whose last cell is at rax. Gives and keeps as a request does.
.Lawait_block:
    pushfq
    push rax
    push rdx
    push rsi
    push rdi
    mov rsi, rax
    call .Lis_supervised
    jz 2f
    rdtsc
    mov edi, eax
    bt dword ptr gs:[{ASLEEP}], 0   # The link is looked at again after saying that the thread will sleep.
    jnc 1f
    cmp qword ptr [rsi], 0
    jne 2f
1:  call .Lpause
    jz 2f
    rdtsc
    sub eax, edi
    add gs:[{WAITED}], rax
2:  pop rdi
    pop rsi
    pop rdx
    pop rax
    popfq
    ret

# If rcx is 0, waits until the supervisor has looked at the loaded libraries. Keeps all but rcx.
emberprof_loaded:
    jrcxz 1f
    ret
1:  mov ecx, {LOADED}
    jmp .Lrequest

# Announces the system call that the registers are set for, if it is a watched one, and gives rcx = 0 if it has not.
emberprof_before_call:
    pushfq
.irp number, {SYS_CLONE}, {SYS_CLONE3}, {SYS_FORK}, {SYS_VFORK}, {SYS_EXECVE}, {SYS_EXECVEAT}, {SYS_EXIT}
    cmp eax, \number
    je 2f
.endr
.irp number, {SYS_EXIT_GROUP}, {SYS_SECCOMP}, {SYS_SETUID}, {SYS_SETGID}, {SYS_SETREUID}, {SYS_SETREGID}, {SYS_SETRESUID}, {SYS_SETRESGID}
    cmp eax, \number
    je 2f
.endr
    cmp eax, {SYS_PRCTL}
    jne 1f
.irp option, {OPTION_0}, {OPTION_1}, {OPTION_2}
    cmp edi, \option
    je 2f
.endr
1:  xor ecx, ecx
    popfq
    ret
2:  popfq
    mov ecx, {CALLING}
    jmp .Lrequest

# Follows an announced call. A new thread, which comes here with its creator's area, waits for one of its own.
emberprof_after_call:
    mov rcx, rax
    jrcxz 1f
    mov ecx, {CALLED}
    jmp .Lrequest
1:  pushfq
2:  cmp dword ptr gs:[{CLONING}], 0
    je 3f
    call .Lpause
    jnz 2b
3:  popfq
    ret
