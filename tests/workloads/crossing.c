// The C half of the crossing.* workloads: c_spin is hot, and c_relay calls back into the other language.
// Every caller uses its callee's result, so no call is a tail call.

__attribute__((noinline)) long c_spin(long acc) {
    for (long i = 0; i < 5000000; i++) acc = (acc ^ acc >> 7) * 31 + i;
    return acc & 0xffffff;
}

__attribute__((noinline)) long c_relay(long (*back)(long), long seed) { return back(seed) + 1; }
