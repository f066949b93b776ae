# Routines by which a thread waits for the supervisor. They are copied into the program, never run here.
# Like all hooks they keep the program's state only on its stack, and below the stack pointer only by pushing.
.pushsection .rodata.emberprof_area, "a"
.globl emberprof_pause, emberprof_announce, emberprof_announce_end

# Sleeps until the supervisor wakes this thread, or for half a second, after which it may have died. A shorter time
# would let some thousands of waiting threads take all processors from the supervisor that they wait for.
# The first call only says that the thread is about to sleep. Its caller then looks again, so no wake-up is missed.
# Gives rcx = 0 if the supervisor is gone. Keeps all other registers and the flags, and uses 56 bytes of stack.
emberprof_pause:
.Lpause:
    mov rcx, gs:[{LIFELINE}]
    mov ecx, [rcx]
    lea ecx, [rcx*4]                # Drops the futex's two flags, which leaves its owner.
    jrcxz .Lgone
    jmp .Lsleep
.Lgone:
    ret
.Lsleep:
    pushfq
    push rax
    push rdx
    push rsi
    push rdi
    push r10
    push r11
    lock bts dword ptr gs:[{ASLEEP}], 0
    jnc .Lawake
    rdtsc
    shl rdx, 32
    or rax, rdx
    sub gs:[{WAITED}], rax
    mov rdi, gs:[{SELF}]            # futex(&asleep, FUTEX_WAIT, 1, &patience), which sandboxes allow.
    add rdi, {ASLEEP}
    xor esi, esi
    mov edx, 1
    lea r10, [rip + .Lpatience]
    mov eax, 202
    syscall
    rdtsc
    shl rdx, 32
    or rax, rdx
    add gs:[{WAITED}], rax
.Lawake:
    mov ecx, 1
    pop r11
    pop r10
    pop rdi
    pop rsi
    pop rdx
    pop rax
    popfq
    ret
.Lpatience:
    .quad 0, 500000000

# If rcx is 0, waits until the supervisor has looked at the loaded libraries. Keeps all but rcx.
# A breakpoint would be simpler, but would kill the program once the supervisor is gone.
emberprof_announce:
    jrcxz .Lannounce
    ret
.Lannounce:
    push qword ptr gs:[{WAITED}]    # That counts only waits for the ring.
    mov qword ptr gs:[{LOADED}], 1
.Lagain:
    call .Lpause
    jrcxz .Lserved
    mov rcx, gs:[{LOADED}]
    jrcxz .Lserved
    jmp .Lagain
.Lserved:
    pop qword ptr gs:[{WAITED}]
    ret
emberprof_announce_end:
.popsection
