# Like stolen.py, in an asyncio task beside 10,000 that are suspended.
# Run: python3 parked.py
import asyncio
from time import monotonic_ns


async def parked(event):
    await event.wait()


async def main():
    event = asyncio.Event()
    tasks = [asyncio.create_task(parked(event)) for _ in range(10_000)]
    await asyncio.sleep(0)
    last, gaps = monotonic_ns(), 0
    end = last + 2_000_000_000
    while last < end:
        now = monotonic_ns()
        gaps += now - last if now - last > 1500 else 0
        last = now
    print(f"{gaps / 2e9:.5f}")
    event.set()
    await asyncio.gather(*tasks)


asyncio.run(main())
