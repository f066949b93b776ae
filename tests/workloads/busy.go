// Goroutines call small functions, are preempted, panic and recover, until a file `stop` appears.
// build: GOCACHE=$PWD/cache CGO_ENABLED=0 go build -o busy busy.go

package main

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

//go:noinline
func add(a, b int) int { return a + b }

//go:noinline
func fib(n int) int {
	if n < 2 {
		return n
	}
	return add(fib(n-1), fib(n-2))
}

//go:noinline
func load(pointer *int) int { return *pointer + fib(1) }

//go:noinline
func field(pair *[2]int) int { return pair[1] }

//go:noinline
func guarded() (recovered bool) {
	defer func() { recovered = recover() != nil }()
	return field(&[2]int{}) > load(nil)
}

func main() {
	var wrong, stopped int32
	var done sync.WaitGroup
	runtime.GOMAXPROCS(2)
	for i := 0; i < 8; i++ {
		done.Add(1)
		go func() {
			defer done.Done()
			for more := true; more; more = atomic.LoadInt32(&stopped) == 0 {
				if fib(20) != 6765 || !guarded() {
					atomic.AddInt32(&wrong, 1)
				}
			}
		}()
	}
	os.WriteFile("ready", nil, 0o644)
	for _, err := os.Stat("stop"); err != nil; _, err = os.Stat("stop") {
		time.Sleep(10 * time.Millisecond)
	}
	atomic.StoreInt32(&stopped, 1)
	done.Wait()
	fmt.Println(wrong, "wrong")
}
