// what: C++20 coroutines that hand over to each other by tail calls, a generator, and an exception that crosses them
// build: clang++ -std=c++20 -O2 -g -fomit-frame-pointer -o $OUT $SRC
// chain: main > drive > step > hot
// calls: hot 600
// status: 0
#include <coroutine>
#include <cstdio>
#include <deque>
#include <exception>
#include <stdexcept>
#define KEEP __attribute__((noinline))

using word = unsigned long;
static std::deque<std::coroutine_handle<>> ready;
static volatile int rounds = 300000;

struct Task {
    struct promise_type;
    using Handle = std::coroutine_handle<promise_type>;
    struct Handover : std::suspend_always {
        std::coroutine_handle<> await_suspend(Handle own) noexcept { return own.promise().waiter; }
    };
    struct promise_type {
        word value = 0;
        std::exception_ptr error;
        std::coroutine_handle<> waiter = std::noop_coroutine();
        Task get_return_object() { return {Handle::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        Handover final_suspend() noexcept { return {}; }
        void return_value(word result) { value = result; }
        void unhandled_exception() { error = std::current_exception(); }
    };
    Handle handle;
    ~Task() { handle.destroy(); }
    bool await_ready() { return false; }
    Handle await_suspend(std::coroutine_handle<> waiter) { return handle.promise().waiter = waiter, handle; }
    word await_resume() {
        if (handle.promise().error) std::rethrow_exception(handle.promise().error);
        return handle.promise().value;
    }
};

struct Yield : std::suspend_always {
    void await_suspend(std::coroutine_handle<> own) { ready.push_back(own); }
};

KEEP word hot(word x) {
    for (int i = 0, n = rounds; i < n; i++) x = (x ^ (x >> 29)) * 0x9e3779b97f4a7c15UL + i;
    return x;
}

KEEP word step(word x) { return hot(x) + 1; }

KEEP Task inner(word x, int round) {
    co_await Yield{};
    x = step(x);
    if (round % 7 == 0) throw std::runtime_error("a seventh round");
    co_return x;
}

KEEP Task outer(word x) {
    for (int round = 0; round < 300; round++) {
        try {
            x = co_await inner(x, round);
        } catch (const std::runtime_error &) {
            x++;
        }
    }
    co_return x;
}

KEEP void drive() {
    for (; !ready.empty(); ready.pop_front()) ready.front().resume();
}

int main() {
    Task one = outer(1), other = outer(2);
    ready = {one.handle, other.handle};
    drive();
    std::printf("%lx %lx\n", one.await_resume(), other.await_resume());
}
