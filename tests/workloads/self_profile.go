// Writes Go's own CPU and heap profiles of itself.
// build: go build -o self_profile self_profile.go
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
)

var kept [][]byte
var sink int

//go:noinline
func keep() { kept = append(kept, make([]byte, 4<<20)) }

var dropped []byte

//go:noinline
func drop() { dropped = make([]byte, 8<<20) }

func step(n int) int { return n*31 + n>>3 }

//go:noinline
func spin() {
	for usage := (syscall.Rusage{}); usage.Utime.Nano() < 200e6; syscall.Getrusage(syscall.RUSAGE_SELF, &usage) {
		for i := 0; i < 1e6; i++ {
			sink = step(sink + i)
		}
	}
}

func main() {
	runtime.MemProfileRate = 1
	cpu, _ := os.Create("cpu.pprof")
	pprof.StartCPUProfile(cpu)
	spin()
	pprof.StopCPUProfile()

	keep()
	drop()
	dropped = nil
	runtime.GC()
	runtime.GC()
	heap, _ := os.Create("heap.pprof")
	pprof.WriteHeapProfile(heap)
	runtime.KeepAlive(kept)
}
