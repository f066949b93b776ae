# Makes one system call for the supervisor, which sets the registers for it and takes the thread back right after it.
# The rest runs only if the supervisor dies meanwhile, and puts back all that it changed.
# Stack: the signal mask, rax, rdi, rsi, rdx, r10, r8, r9, rcx, r11, rip, and the red zone. No flag is changed.
.pushsection .rodata.emberprof_remote, "a"
.globl emberprof_remote, emberprof_remote_transfer, emberprof_remote_end
emberprof_remote:
    syscall
    mov eax, {SYS_RT_SIGPROCMASK}   # rt_sigprocmask(SIG_SETMASK, &mask, NULL, 8)
    mov edi, 2
    mov rsi, rsp
    mov edx, 0
    mov r10d, 8
    syscall
.Lremote_restore:
    pop rax
    pop rax
    pop rdi
    pop rsi
    pop rdx
    pop r10
    pop r8
    pop r9
    pop rcx
    pop r11
    ret 128

# Makes the call that finishes a transfer, adds what it moved to the program's own result, and goes back.
# Stack: the call's vectors, and then as above.
emberprof_remote_transfer:
    syscall
    lea rsp, [rsp + {VECTORS}]
    pushfq
    test rax, rax
    js 1f
    add [rsp + 16], rax
1:  popfq
    jmp .Lremote_restore
emberprof_remote_end:
.popsection
