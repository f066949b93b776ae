// churn() allocates ten times as much as leak(), and keeps nothing. What leak() makes is kept.
// It prints the runtime's count of bytes to standard error. Its argument is the number of rounds.
// build: go build -o heap-go heap.go
package main

import (
	"os"
	"runtime"
	"strconv"
)

type Session struct {
	next    *Session
	payload [1000]byte
}

var kept *Session
var last []byte

//go:noinline
func churn() {
	for i := 0; i < 10; i++ {
		last = make([]byte, 1024)
	}
}

//go:noinline
func leak() { kept = &Session{next: kept} }

func main() {
	rounds := 200000
	if len(os.Args) > 1 {
		rounds, _ = strconv.Atoi(os.Args[1])
	}
	for i := 0; i < rounds; i++ {
		churn()
		leak()
	}
	runtime.GC()
	// No collection looks at this garbage.
	for i := 0; i < rounds/50; i++ {
		churn()
	}
	var statistics runtime.MemStats
	runtime.ReadMemStats(&statistics)
	println(statistics.TotalAlloc)
}
