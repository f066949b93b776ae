# churn() allocates ten times as much as leak(), and frees it all. What leak() makes is kept, in a global variable.
# Run: python3 heap.py [ROUNDS [trace]]     With `trace`, it prints what tracemalloc finds live.
import sys

kept = []


class Session:
    def __init__(self, number):
        self.details = {"number": number, "pair": (number, str(number))}


def churn():
    return len([Session(i) for i in range(3000)])


def leak():
    kept.append([Session(i) for i in range(300)])


if "trace" in sys.argv:
    import tracemalloc

    tracemalloc.start()
for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 400):
    churn()
    leak()
print(tracemalloc.get_traced_memory()[0] if "trace" in sys.argv else len(kept))
