package soak

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gptpipe/gptpipe/gpt"
)

// maxCancelAfter is the most tokens that the cancelled call waits for.
const maxCancelAfter = 4

// pressureContext is the context in the pressure arm, whose KV cache holds one
// such sequence and a page. Every task but the generator fits it.
const pressureContext = 64

// Open opens the model to be soaked, once adjust has set the options that a run needs.
type Open func(adjust func(*gpt.Options)) (*gpt.Model, error)

// Child does the run whose log is at path.
func Child(path string, open Open) (err error) {
	log, err := readLog(path)
	if err != nil {
		return err
	}
	w, err := openWriter(path, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.close()) }()
	alone := log.plan.Arm == Alone
	m, err := open(func(o *gpt.Options) {
		o.Logger, o.NoPrefixReuse = w.library(), alone
		if log.plan.Arm == Pressure {
			o.Context, o.KVBytes = min(cmp.Or(o.Context, pressureContext), pressureContext), 1
		}
	})
	if err != nil {
		return err
	}
	w.write("setup", describe(m.Info()))

	c := &child{workload: workload{m, alone}, plan: log.plan, log: w, origin: time.Now()}
	if alone {
		c.call(c.generator(0, func(int) {}))
		for _, reader := range append(c.readers(maxCancelAfter), c.penalised()...) {
			c.call(reader)
		}
	} else {
		c.together()
	}
	w.write("end", c.finish())
	return nil
}

func describe(info gpt.Info) setup {
	s := setup{Go: runtime.Version(), System: runtime.GOOS + "/" + runtime.GOARCH, Weights: info.Weights}
	if build, ok := debug.ReadBuildInfo(); ok {
		s.Gptpipe = build.Main.Version
	}
	for _, part := range info.Stages {
		s.Stages = append(s.Stages, stage{part.Device, part.Name, part.Driver, part.Method, part.Blocks})
	}
	return s
}

type child struct {
	workload
	plan   plan
	log    *writer
	origin time.Time

	calls      atomic.Int64
	statsReads int
	closeErr   error
}

// call does a task on one thread, and logs it.
func (c *child) call(t task) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	record := call{Task: t.name, Thread: threadID(), Start: time.Since(c.origin)}
	err := t.do(context.Background(), &record)
	record.End, record.Ending = time.Since(c.origin), ending(err)
	c.calls.Add(1)
	c.log.write("call", record)
}

// together starts each reader at some token of the generator's. A fast device
// gets more tokens, and so more rounds of readers.
func (c *child) together() {
	rng := rand.New(rand.NewPCG(uint64(c.plan.Run), 0))
	stop := c.disturb()
	defer stop()

	var cues [3]chan struct{} // closed by the generator's first tokens, or by its end
	for i := range cues {
		cues[i] = make(chan struct{})
	}
	given := 0
	cue := func(tokens int) {
		for ; given < min(tokens, len(cues)); given++ {
			close(cues[given])
		}
	}

	var wg sync.WaitGroup
	tokens, rounds := c.plan.Tokens, max(c.plan.Tokens/leastTokens, 1)
	readers := c.readers(1 + rng.IntN(maxCancelAfter))
	if c.plan.Arm == Pressure {
		tokens, readers = 0, append(readers, c.penalised()...)
	}
	returned := make(chan struct{}, len(readers)*rounds)
	for _, reader := range readers {
		start := cues[rng.IntN(len(cues))]
		wg.Go(func() {
			<-start
			for range rounds {
				c.call(reader)
				returned <- struct{}{}
			}
		})
	}
	if c.plan.Arm == Close {
		tokens = 0 // so that it is still going
		after := 1 + rng.IntN(len(readers)-1)
		wg.Go(func() {
			for range after {
				<-returned
			}
			c.closeTwice()
		})
	}
	c.call(c.generator(tokens, cue))
	cue(len(cues))
	wg.Wait()
}

func (c *child) closeTwice() {
	second := make(chan error)
	go func() { second <- c.model.Close() }()
	c.closeErr = errors.Join(c.closeErr, c.model.Close(), <-second)
}

// disturb does what a busy program does beside its calls, until it is stopped.
func (c *child) disturb() (stop func()) {
	var wg sync.WaitGroup
	var stopped atomic.Bool
	repeat := func(pause time.Duration, f func()) {
		wg.Go(func() {
			for f(); !stopped.Load(); f() {
				time.Sleep(pause)
			}
		})
	}
	repeat(time.Millisecond, func() {
		c.model.Stats()
		c.statsReads++
	})
	repeat(5*time.Millisecond, churn)
	repeat(time.Millisecond, fault)
	repeat(time.Millisecond, fault)
	return func() {
		stopped.Store(true)
		wg.Wait()
	}
}

// churn fills memory and collects it. Whatever a driver still uses of memory that
// Go has freed is then overwritten.
func churn() {
	var garbage [][]byte
	for size := 8; size <= 1<<18; size *= 2 {
		for range 8 {
			block := make([]byte, size)
			for i := 0; i < size; i += 8 {
				block[i+3], block[i+7] = 0x7f, 0x7f // as float32, 1.7e38
			}
			garbage = append(garbage, block)
		}
	}
	runtime.KeepAlive(garbage)
	runtime.GC()
}

// fault recovers from a nil pointer, as net/http does for a handler. It kills the
// process where a driver has taken over Go's signal handlers.
func fault() {
	defer func() { _ = recover() }()
	runtime.KeepAlive(*nowhere())
}

//go:noinline
func nowhere() *int { return nil }

// finish lets the model come to rest, and closes it.
func (c *child) finish() end {
	// A cancelled call keeps its pages until its cycles in flight have run.
	stats := c.model.Stats()
	for deadline := time.Now().Add(30 * time.Second); stats.Running+stats.PagesUsed > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
		stats = c.model.Stats()
	}
	c.closeTwice()
	_, err := c.model.Embed(context.Background(), gpt.EmbedRequest{Tokens: []int32{0}})
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	e := end{
		Calls: int(c.calls.Load()), StatsReads: c.statsReads, Collections: memory.NumGC,
		Running: stats.Running, PagesUsed: stats.PagesUsed, Preemptions: stats.Preemptions, AfterClose: ending(err),
	}
	if c.closeErr != nil {
		e.CloseError = c.closeErr.Error()
	}
	return e
}
