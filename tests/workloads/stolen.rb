# Reads the clock for two seconds under 30 frames, and prints the part of that time in which it did not run.
# Run: ruby stolen.rb
def now = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)

def watch
  last = now
  stop = last + 2_000_000_000
  gaps = 0
  while last < stop
    step = now - last
    gaps += step if step > 1500
    last += step
  end
  gaps / 2e9
end

def dive(depth) = depth.zero? ? watch : dive(depth - 1)

puts format("%.5f", dive(30))
