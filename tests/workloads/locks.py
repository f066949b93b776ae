# Three threads named worker-N wait for Cache.lock, which a janitor sleeps with. Then two compete for the GIL.
# Run: python3 locks.py
import threading
import time


class Cache:
    def __init__(self):
        self.lock = threading.Lock()

    def get(self):
        with self.lock:
            return 1

    def evict(self):
        with self.lock:
            time.sleep(0.05)


def serve():
    while not done.wait(0.001):
        cache.get()


def hog():
    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        sum(range(1000))


def polite():
    while hogging.is_alive():
        time.sleep(0.001)


cache = Cache()
done = threading.Event()
for number in range(3):
    threading.Thread(target=serve, name=f"worker-{number}").start()
for _ in range(10):
    cache.evict()
    time.sleep(0.01)
done.set()
hogging = threading.Thread(target=hog)
hogging.start()
polite()
