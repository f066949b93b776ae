# Spends a part of its time under each of several chains of calls. A comment marks each line that a test expects.
# Run: ruby crossing.rb
require "zlib"

def clock = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def hot(acc)
  i = 0
  acc = (acc * 31 + (i += 1)) & 0xFFFFFF while i < 20_000 # hot
  acc
end

def spin(seconds = 0.12)
  stop = clock + seconds
  hot(1) while clock < stop # spin
end

module Shop
  class Cart
    def self.open = new.total

    def total
      [1].each do |item|
        größe # total
      end
    end

    def größe = spin
  end
end

def pack
  text = Random.new(1).bytes(200_000)
  stop = clock + 0.12
  Zlib::Deflate.deflate(text) while clock < stop
end

def descend(depth) = depth.zero? ? spin : descend(depth - 1) || 0
def in_fiber = Fiber.new { resumed }.resume
def resumed = spin
def in_thread = spin

def litter
  kept = Array.new(50_000) { "x" * 50 }
  stop = clock + 0.12
  GC.start while clock < stop
  kept.size
end

Shop::Cart.open
pack
descend(3000)
in_fiber
Thread.new { in_thread }.join
litter
20.times do |n|
  eval "def spin_#{n} = spin(0.025); def made_#{n} = spin_#{n}; made_#{n}"
  ["spin_#{n}", "made_#{n}"].each { |name| Object.remove_method(name) }
  GC.start if n.even?
end
