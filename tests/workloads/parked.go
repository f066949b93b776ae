// Reads the clock for two seconds beside 10,000 parked goroutines, and prints the part of that time in which it did not run.
// build: go build -o parked-go parked.go
package main

import (
	"fmt"
	"time"
)

func main() {
	never := make(chan int)
	for i := 0; i < 10000; i++ {
		go func() { <-never }()
	}
	time.Sleep(100 * time.Millisecond)
	began := time.Now()
	var last, gaps time.Duration
	for last < 2*time.Second {
		now := time.Since(began)
		if now-last > 1500 {
			gaps += now - last
		}
		last = now
	}
	fmt.Printf("%.5f\n", gaps.Seconds()/2)
}
