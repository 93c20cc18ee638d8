// The workloads of workloads/src/threads.rs, on Go's testing/synctest.
package peer

import (
	"os"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var workloads = map[string]func(size, ops int){
	"sleepers": sleepers,
	"pingpong": pingpong,
	"timeout":  timeout,
	"wait":     wait,
	"spawn":    spawn,
}

func TestWorkload(t *testing.T) {
	name, size, ops := os.Getenv("WORKLOAD"), setting(t, "SIZE"), setting(t, "OPS")
	if name == "empty" {
		for range ops {
			synctest.Test(t, func(*testing.T) {})
		}
		return
	}
	synctest.Test(t, func(*testing.T) { workloads[name](size, ops) })
}

func setting(t *testing.T, name string) int {
	number, err := strconv.Atoi(os.Getenv(name))
	if err != nil {
		t.Fatal(name, err)
	}
	return number
}

func sleepers(size, ops int) {
	var all sync.WaitGroup
	defer all.Wait()
	for index := range size {
		period := time.Second + time.Duration(index)*time.Millisecond
		all.Go(func() {
			for op := index; op < ops; op += size {
				time.Sleep(period)
			}
		})
	}
}

func pingpong(_, ops int) {
	pings, pongs := make(chan int, 1), make(chan int, 1)
	defer close(pings)
	go func() {
		for op := range pings {
			pongs <- op
		}
	}()
	for op := range ops {
		pings <- op
		if <-pongs != op {
			panic("wrong reply")
		}
	}
}

func timeout(_, ops int) {
	silence := make(chan struct{})
	for range ops {
		select {
		case <-time.After(time.Minute):
		case <-silence:
			panic("a message from nobody")
		}
	}
}

func wait(_, ops int) {
	messages := make(chan int, 1)
	defer close(messages)
	go func() {
		for range messages {
		}
	}()
	for op := range ops {
		messages <- op
		synctest.Wait()
	}
}

func spawn(_, ops int) {
	var one sync.WaitGroup
	for range ops {
		one.Go(func() {})
		one.Wait()
	}
}
