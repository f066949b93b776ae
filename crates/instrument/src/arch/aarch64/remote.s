// Makes one system call for the supervisor, which sets the registers for it and takes the thread back right after it.
// The rest runs only if the supervisor dies meanwhile, and puts back all that it changed. No flag is changed.
// A jump needs a register, so x17 is lost: compilers leave that one to the linker's stubs for as long as they can.
// Stack: the signal mask, x0 to x5, x8, pc, and a gap.
.pushsection .rodata.emberprof_remote, "a"
.globl emberprof_remote, emberprof_remote_transfer, emberprof_remote_end
.p2align 2
emberprof_remote:
    svc 0
    mov x8, {SYS_RT_SIGPROCMASK}    // rt_sigprocmask(SIG_SETMASK, &mask, NULL, 8)
    mov x0, 2
    mov x1, sp
    mov x2, 0
    mov x3, 8
    svc 0
.Lremote_restore:
    ldp x0, x1, [sp, 8]
    ldp x2, x3, [sp, 24]
    ldp x4, x5, [sp, 40]
    ldp x8, x17, [sp, 56]
    add sp, sp, {BORROWED}
    ret x17                         // Unlike `br`, this needs no landing pad.

// Makes the call that finishes a transfer, adds what it moved to the program's own result, and goes back.
// Stack: the call's vectors, and then as above.
emberprof_remote_transfer:
    svc 0
    add sp, sp, {VECTORS}
    tbnz x0, 63, .Lremote_restore
    ldr x1, [sp, 8]
    add x1, x1, x0
    str x1, [sp, 8]
    b .Lremote_restore
emberprof_remote_end:
.popsection
