//! The types of the C library's everyday functions, which needs no debug information for them.

use super::spec::{Role, Spec};
use super::{Convention, Item, Prototype, Signature, flags};

/// Names, the formats of their arguments, and that of their result. `x` also stands for a pointer, and capitals
/// for a family of constants.
const PROTOTYPES: &[(&str, &str, &str)] = &[
    ("malloc _Znwm _Znam", "u", "x"),
    ("calloc aligned_alloc memalign", "u u", "x"),
    ("realloc", "x u", "x"),
    ("posix_memalign", "x u u", "i32"),
    ("free _ZdlPv _ZdaPv", "x", ""),
    ("_ZdlPvm _ZdaPvm", "x u", ""),
    ("mmap mmap64", "x u PROT_ MAP_ i32 i", "x"),
    ("munmap", "x u", "i32"),
    ("mprotect", "x u PROT_", "i32"),
    ("madvise", "x u MADV_", "i32"),
    ("posix_madvise", "x u POSIX_MADV_", "i32"),
    ("posix_fadvise posix_fadvise64", "i32 i i POSIX_FADV_", "i32"),
    ("memcpy memmove mempcpy __memcpy_chk __memmove_chk", "x x u", "x"),
    ("memset memchr memrchr __memset_chk", "x i32 u", "x"),
    ("memcmp bcmp", "x x u", "i32"),
    ("strlen", "s", "u"),
    ("strnlen", "s u", "u"),
    ("strcmp strcasecmp strcoll rename link symlink", "s s", "i32"),
    ("strncmp strncasecmp", "s s u", "i32"),
    ("strcpy strcat __strcpy_chk __strcat_chk", "x s", "s"),
    ("strncpy strncat", "x s u", "x"),
    ("strchr strrchr strchrnul", "s c", "s"),
    ("strstr strcasestr strpbrk strtok", "s s", "s"),
    ("strspn strcspn", "s s", "u"),
    ("strdup getenv secure_getenv basename dirname gettext", "s", "s"),
    ("strndup", "s u", "s"),
    ("strerror", "i32", "s"),
    ("atoi puts printf unlink remove rmdir chdir system unsetenv", "s", "i32"),
    ("atol atoll", "s", "i"),
    ("atof", "s", "f"),
    ("strtol strtoll __isoc23_strtol __isoc23_strtoll", "s x i32", "i"),
    ("strtoul strtoull __isoc23_strtoul __isoc23_strtoull", "s x i32", "u"),
    ("strtod", "s x", "f"),
    ("setenv", "s s i32", "i32"),
    ("__printf_chk dprintf", "i32 s", "i32"),
    ("fprintf vfprintf sprintf", "x s", "i32"),
    ("__fprintf_chk", "x i32 s", "i32"),
    ("snprintf vsnprintf", "x u s", "i32"),
    ("sscanf __isoc99_sscanf __isoc23_sscanf", "s s", "i32"),
    ("perror", "s", ""),
    ("putchar", "c", "i32"),
    ("putc fputc", "c x", "i32"),
    ("fputs stat stat64 lstat lstat64 execv execvp execve", "s x", "i32"),
    ("fgets", "x i32 x", "s"),
    ("fopen fopen64 popen", "s s", "x"),
    ("fread fwrite", "x u u x", "u"),
    ("fseek", "x i i32", "i32"),
    (
        "fclose fflush fileno getc fgetc pclose closedir dlclose pipe wait feof ferror sigemptyset sigfillset",
        "x",
        "i32",
    ),
    ("opendir", "s", "x"),
    ("open open64", "s O_", "i32"),
    ("access", "s _OK", "i32"),
    ("mkdir chmod creat creat64", "s x32", "i32"),
    ("openat openat64", "i32 s O_", "i32"),
    ("close dup fsync fdatasync isatty abs epoll_create epoll_create1 setuid setgid seteuid setegid", "i32", "i32"),
    ("raise", "SIG", "i32"),
    ("kill", "i32 SIG", "i32"),
    ("sigaction", "SIG x x", "i32"),
    ("sigaddset sigdelset sigismember pthread_kill", "x SIG", "i32"),
    ("sigprocmask pthread_sigmask", "SIG_ x x", "i32"),
    ("prctl", "PR_ x", "i32"),
    ("setlocale", "LC_ s", "s"),
    ("clock_gettime clock_getres clock_settime", "CLOCK_ x", "i32"),
    ("epoll_ctl", "i32 EPOLL_CTL_ i32 x", "i32"),
    ("execl execlp execle", "s s", "i32"),
    ("getopt getopt_long getopt_long_only", "i32 x s", "i32"),
    ("getaddrinfo", "s s x x", "i32"),
    ("select", "i32 x x x x", "i32"),
    ("fdopen", "i32 s", "x"),
    ("getcwd", "x u", "s"),
    ("strsep", "x s", "s"),
    ("strtok_r", "s s x", "s"),
    ("pthread_exit", "x", ""),
    ("dup2 listen shutdown", "i32 i32", "i32"),
    ("fcntl fcntl64", "i32 F_", "i32"),
    ("ioctl", "i32 x32", "i32"),
    ("fstat fstat64 accept", "i32 x", "i32"),
    ("read write", "i32 x u", "i"),
    ("pread pread64 pwrite pwrite64 send recv", "i32 x u i", "i"),
    ("lseek lseek64", "i32 i SEEK_", "i"),
    ("socket", "AF_ SOCK_ i32", "i32"),
    ("bind connect waitpid", "i32 x i32", "i32"),
    ("poll", "x u i32", "i32"),
    ("epoll_wait", "i32 x i32 i32", "i32"),
    ("sleep usleep alarm", "u32", "i32"),
    ("nanosleep gettimeofday pthread_join pthread_cond_wait pthread_mutex_init", "x x", "i32"),
    ("time", "x", "i"),
    ("fork vfork getpid getppid gettid getuid geteuid getgid getegid rand getchar sched_yield", "", "i32"),
    ("exit _exit srand", "i32", ""),
    ("signal", "SIG p", "p"),
    ("qsort", "x u u p", ""),
    ("bsearch", "x x u u p", "x"),
    ("dlopen", "s RTLD_", "x"),
    ("dlsym", "x s", "x"),
    ("pthread_create", "x x p x", "i32"),
    ("pthread_once", "x p", "i32"),
    (
        "pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock pthread_mutex_destroy pthread_detach pthread_cancel",
        "x",
        "i32",
    ),
    ("pthread_cond_signal pthread_cond_broadcast sem_wait sem_post", "x", "i32"),
    ("sqrt exp log log2 log10 sin cos tan floor ceil round", "f", "f"),
    ("pow fmod atan2 hypot", "f f", "f"),
];

pub fn of_library(symbol: &str) -> Option<Prototype> {
    let (_, arguments, result) = PROTOTYPES.iter().find(|(names, ..)| names.split(' ').any(|name| name == symbol))?;
    let item = |spec: String, role| Some(Spec::parse(&spec, role).ok()?.item(Convention::C));
    // No function here has both integer and floating-point arguments, which would be counted apart.
    let arguments = arguments.split_whitespace().zip(1..).map(|(format, n)| match flags::format(format) {
        Some(format) => Some(Item { format, ..item(format!("arg{n}"), Role::Arguments)? }),
        None => item(format!("arg{n}/{format}"), Role::Arguments),
    });
    let result = result.split_whitespace().map(|format| item(format!("retval/{format}"), Role::Result));
    Some([Signature(arguments.collect::<Option<_>>()?), Signature(result.collect::<Option<_>>()?)])
}

#[cfg(test)]
#[test]
fn every_prototype_is_valid() {
    for name in PROTOTYPES.iter().flat_map(|(names, ..)| names.split(' ')) {
        assert!(of_library(name).is_some(), "{name}");
    }
}
