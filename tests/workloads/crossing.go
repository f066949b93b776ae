// Go that leaves its goroutine's stack.
// Build: cc -O1 -shared -fPIC -o libcrossing.so crossing.c && CC=cc CGO_ENABLED=1 CGO_LDFLAGS="-L$PWD -Wl,-rpath,$PWD -lcrossing" go build -o crossing-go crossing.go
// Run:   ./crossing-go c          outer > viaC > c_spin
//        ./crossing-go callback   outer > viaRelay > c_relay > back > viaC > c_spin
//        ./crossing-go grow       descend, whose new stacks the runtime copies again and again
//        ./crossing-go clock      outer > clock, which is in the vDSO
//        ./crossing-go collect    outer > litter, which keeps the collector busy
package main

/*
long c_spin(long);
long c_relay(long (*)(long), long);
long back(long);
*/
import "C"

import (
	"fmt"
	"os"
	"time"
)

//go:noinline
func viaC(seed int) int { return int(C.c_spin(C.long(seed))) + 1 }

//export back
func back(seed C.long) C.long { return C.long(viaC(int(seed))) + 2 }

//go:noinline
func viaRelay(seed int) int { return int(C.c_relay((*[0]byte)(C.back), C.long(seed))) + 3 }

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) ^ depth
}

//go:noinline
func grow(seed int) int {
	done := make(chan int)
	for i := 0; i < 100; i++ {
		go func() { done <- descend(1000) }()
		seed += <-done
	}
	return seed
}

//go:noinline
func clock(seed int) int {
	for i := 0; i < 100000; i++ {
		time.Now()
	}
	return seed
}

type cell struct{ next *cell }

var kept *cell

//go:noinline
func litter(seed int) int {
	kept = nil
	for i := 0; i < 200000; i++ {
		kept = &cell{kept}
	}
	return seed
}

//go:noinline
func outer(work func(int) int) int {
	acc := 1
	for i := 0; i < 80; i++ {
		acc = work(acc)
	}
	return acc
}

func main() {
	modes := map[string]func(int) int{"c": viaC, "callback": viaRelay, "grow": grow, "clock": clock, "collect": litter}
	fmt.Println(outer(modes[os.Args[1]]))
}
