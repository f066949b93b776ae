# Python that leaves the interpreter's loop.
# Build: cc -O1 -shared -fPIC -o libcrossing.so crossing.c
# Run:   python3 crossing.py callback    outer > c_relay > Back.größe > c_spin
#        python3 crossing.py threads     left > hot and right > hot, each on a thread of its own
#        python3 crossing.py collect     litter spends most of its time in the collector
#        python3 crossing.py generated   made_N > spin_N, in code objects that reuse their addresses
#        python3 crossing.py deep        hot under 5,000 frames of descend
#        python3 crossing.py generator   consume > produce > hot
import ctypes
import gc
import sys
import threading


def hot(rounds):
    acc = 1
    for i in range(rounds):
        acc = (acc * 31 + i) & 0xFFFFFF
    return acc


class Back:
    def __init__(self):
        self.library = ctypes.CDLL("./libcrossing.so")

    def größe(self, seed):
        return self.library.c_spin(seed)


def outer():
    back = Back()
    function = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_long)(back.größe)
    return sum(back.library.c_relay(function, seed) for seed in range(80))


def left():
    hot(5_000_000)


def right():
    hot(5_000_000)


def threads():
    pool = [threading.Thread(target=work) for work in (left, right)]
    for thread in pool:
        thread.start()
    for thread in pool:
        thread.join()


def litter():
    kept = [[] for _ in range(200_000)]
    for _ in range(40):
        gc.collect()
    return len(kept)


def generated():
    for n in range(100, 200):
        names = {"hot": hot}
        exec(f"def spin_{n}():\n return hot(80_000)\ndef made_{n}():\n return spin_{n}()\nmade_{n}()", names)  # noqa: S102 (code that is compiled and freed is what this mode is for)
        names.clear()


def descend(depth):
    return descend(depth - 1) + 1 if depth else hot(8_000_000)


def produce():
    for _ in range(80):
        yield hot(100_000)


def consume():
    return sum(produce())


if __name__ == "__main__":
    sys.setrecursionlimit(10_000)
    modes = {"callback": outer, "threads": threads, "collect": litter, "generated": generated, "generator": consume}
    print(modes.get(sys.argv[1], lambda: descend(5000))())
