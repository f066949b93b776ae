//! The types of the C library's everyday functions, which needs no debug information for them.

use super::spec::{Role, Spec};
use super::{Convention, Prototype, Signature};

/// Names, the formats of their arguments, and that of their result. `x` also stands for a pointer.
const PROTOTYPES: &[(&str, &str, &str)] = &[
    ("malloc _Znwm _Znam", "u", "x"),
    ("calloc aligned_alloc memalign", "u u", "x"),
    ("realloc", "x u", "x"),
    ("posix_memalign", "x u u", "i32"),
    ("free _ZdlPv _ZdaPv", "x", ""),
    ("_ZdlPvm _ZdaPvm", "x u", ""),
    ("mmap mmap64", "x u x32 x32 i32 i", "x"),
    ("munmap", "x u", "i32"),
    ("mprotect madvise", "x u x32", "i32"),
    ("memcpy memmove mempcpy __memcpy_chk __memmove_chk", "x x u", "x"),
    ("memset memchr memrchr __memset_chk", "x i32 u", "x"),
    ("memcmp bcmp", "x x u", "i32"),
    ("strlen", "s", "u"),
    ("strnlen", "s u", "u"),
    ("strcmp strcasecmp strcoll rename link symlink", "s s", "i32"),
    ("strncmp strncasecmp", "s s u", "i32"),
    ("strcpy strcat __strcpy_chk __strcat_chk", "x s", "s"),
    ("strncpy strncat", "x s u", "x"),
    ("strchr strrchr", "s c", "s"),
    ("strstr strpbrk strtok", "s s", "s"),
    ("strspn strcspn", "s s", "u"),
    ("strdup getenv secure_getenv basename dirname", "s", "s"),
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
    ("fclose fflush fileno getc fgetc pclose closedir dlclose pipe", "x", "i32"),
    ("opendir", "s", "x"),
    ("open open64 access mkdir chmod", "s x32", "i32"),
    ("openat openat64", "i32 s x32", "i32"),
    ("close dup fsync isatty raise abs", "i32", "i32"),
    ("dup2 kill listen shutdown", "i32 i32", "i32"),
    ("fcntl fcntl64 ioctl", "i32 x32", "i32"),
    ("fstat fstat64 clock_gettime accept", "i32 x", "i32"),
    ("read write", "i32 x u", "i"),
    ("pread pread64 pwrite pwrite64 send recv", "i32 x u i", "i"),
    ("lseek lseek64", "i32 i i32", "i"),
    ("socket", "i32 i32 i32", "i32"),
    ("bind connect waitpid", "i32 x i32", "i32"),
    ("poll", "x u i32", "i32"),
    ("epoll_wait", "i32 x i32 i32", "i32"),
    ("sleep usleep alarm", "u32", "i32"),
    ("nanosleep gettimeofday pthread_join pthread_cond_wait", "x x", "i32"),
    ("time", "x", "i"),
    ("fork vfork getpid getppid gettid getuid geteuid rand getchar sched_yield", "", "i32"),
    ("exit _exit srand", "i32", ""),
    ("signal", "i32 p", "p"),
    ("qsort", "x u u p", ""),
    ("bsearch", "x x u u p", "x"),
    ("dlopen", "s x32", "x"),
    ("dlsym", "x s", "x"),
    ("pthread_create", "x x p x", "i32"),
    ("pthread_once", "x p", "i32"),
    ("pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock", "x", "i32"),
    ("pthread_cond_signal pthread_cond_broadcast sem_wait sem_post", "x", "i32"),
    ("sqrt exp log log2 log10 sin cos tan floor ceil round", "f", "f"),
    ("pow fmod atan2 hypot", "f f", "f"),
];

pub fn of_library(symbol: &str) -> Option<Prototype> {
    let (_, arguments, result) = PROTOTYPES.iter().find(|(names, ..)| names.split(' ').any(|name| name == symbol))?;
    let item = |spec: String, role| Some(Spec::parse(&spec, role).ok()?.item(Convention::C));
    // No function here has both integer and floating-point arguments, which would be counted apart.
    let arguments =
        arguments.split_whitespace().zip(1..).map(|(format, n)| item(format!("arg{n}/{format}"), Role::Arguments));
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
