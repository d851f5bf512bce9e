package cl

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"
)

func TestTransfersFillsAndCopiesHonourOffsets(t *testing.T) {
	r := newRig(t)
	src, dst := r.buffer([]byte("abcdefgh")), r.buffer([]byte("................"))
	r.must(
		r.queue.EnqueueWriteBuffer(dst, true, 1, []byte("W"), nil),
		r.queue.EnqueueCopyBuffer(src, dst, 2, 3, 4, nil),
		r.queue.EnqueueFillBuffer(dst, binary.NativeEndian.Uint32([]byte("1234")), 8, 8, nil),
	)
	got := make([]byte, 15)
	r.must(r.queue.EnqueueReadBuffer(dst, true, 1, got, nil))
	if want := "W.cdef.12341234"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestKernelReceivesEveryKindOfArgumentAndItsSizes(t *testing.T) {
	r := newRig(t)
	out, k := r.buffer(make([]byte, 36)), r.kernel("echo")
	r.must(
		k.SetArgBuffer(0, out), k.SetArgBuffer(1, nil), k.SetArgInt32(2, -2), k.SetArgFloat32(3, 1.5),
		r.queue.EnqueueKernel(k, [3]int{4, 3, 10}, [3]int{2, 0, 5}, nil),
	)
	var got [9]uint32
	_, err := binary.Decode(r.read(out), binary.NativeEndian, &got)
	r.must(err)
	if want := [9]uint32{1, math.MaxUint32 - 1, 0x3FC00000, 4, 3, 10, 2, 1, 5}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSubBufferIsAWindowOnItsParent(t *testing.T) {
	r := newRig(t)
	align := r.device.BaseAddrAlign
	parent := r.buffer(make([]byte, 2*align))
	view, err := parent.CreateSubBuffer(0, int64(align), 4)
	r.must(err)
	defer view.Release()
	r.add(view, 5, nil)

	want := make([]byte, 2*align)
	copy(want[align:], []byte{5, 5, 5, 5})
	if got := r.read(parent); !bytes.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPinnedMemoryCarriesTransfers(t *testing.T) {
	r := newRig(t)
	pinned, err := r.context.CreateBuffer(MemReadWrite|MemAllocHostPtr, 8)
	r.must(err)
	defer pinned.Release()
	mapped, err := r.queue.MapBuffer(pinned, 0, 8)
	r.must(err)

	copy(mapped, "abcd")
	b := r.buffer(make([]byte, 4))
	r.must(r.queue.EnqueueWriteBuffer(b, false, 0, mapped[:4], nil))
	r.add(b, 1, nil)
	r.must(r.queue.EnqueueReadBuffer(b, false, 0, mapped[4:], nil), r.queue.Finish(), r.queue.UnmapBuffer(pinned, mapped))
	if got := r.read(pinned); string(got) != "abcdbcde" {
		t.Errorf("got %q", got)
	}
}

//go:noinline
func growStack(depth int) int {
	var pad [1024]int
	if depth > 0 {
		pad[depth] = growStack(depth - 1)
	}
	return pad[depth]
}

func TestLocalArrayStaysPutDuringANonBlockingRead(t *testing.T) {
	r := newRig(t)
	b, ballast := r.buffer([]byte("abcd")), r.buffer(make([]byte, 32<<20))
	var local [4]byte // would be on the stack, which moves, if the call let it
	r.must(r.queue.EnqueueFillBuffer(ballast, 1, 0, ballast.Size(), nil), r.queue.EnqueueReadBuffer(b, false, 0, local[:], nil))
	growStack(50)
	runtime.GC()
	r.must(r.queue.Finish())
	if local != [4]byte{'a', 'b', 'c', 'd'} {
		t.Errorf("got %v", local)
	}
}

func TestKernelIsSafeToShareBetweenGoroutines(t *testing.T) {
	r := newRig(t)
	b, k := r.buffer(make([]byte, 4)), r.kernel("add")
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 50 {
				err := errors.Join(k.SetArgBuffer(0, b), k.SetArgInt32(1, 1), r.queue.EnqueueKernel(k, [3]int{4}, [3]int{4}, nil))
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if got := r.read(b); !bytes.Equal(got, []byte{200, 200, 200, 200}) {
		t.Errorf("got %v, want 200 four times", got)
	}
}

func TestEventHasFourOrderedTimesOnlyOnAProfilingQueue(t *testing.T) {
	r := newRig(t)
	b := r.buffer(make([]byte, 4))
	var event Event
	defer event.Release()
	r.add(b, 1, &event)
	r.must(event.Wait()) // with no Flush
	times, err := event.Times()
	r.must(err)
	if times.Queued == times.End || !slices.IsSorted([]time.Duration{times.Queued, times.Submitted, times.Start, times.End}) {
		t.Errorf("times are %+v", times)
	}

	plain, err := r.context.CreateCommandQueue(false)
	r.must(err)
	defer plain.Release()
	r.must(plain.EnqueueFillBuffer(b, 0, 0, 4, &event), event.Wait())
	if _, err = event.Times(); err == nil && r.device.Platform.Name == "Oclgrind" {
		t.Skip("Oclgrind profiles every queue")
	}
	wantMessage(t, err, "CL_PROFILING_INFO_NOT_AVAILABLE")
}

func TestMistakesAreNamedAlikeOnEveryDriver(t *testing.T) {
	r := newRig(t)
	q, align := r.queue, int64(r.device.BaseAddrAlign)
	b, gone := r.buffer(make([]byte, 2*align)), r.buffer(make([]byte, 4))
	view, err := b.CreateSubBuffer(0, 0, align)
	r.must(err)
	defer view.Release()
	k, unset, stale, released := r.kernel("add"), r.kernel("add"), r.kernel("add"), r.kernel("add")
	r.must(k.SetArgBuffer(0, b), k.SetArgInt32(1, 0), stale.SetArgBuffer(0, gone), stale.SetArgInt32(1, 0))
	gone.Release()
	released.Release()
	second := func(_ any, err error) error { return err }
	four, tooMany := [3]int{4}, [3]int{2 * k.MaxWorkGroupSize}

	for _, c := range []struct {
		name string
		err  error
		want []string
	}{
		{"misaligned view", second(b.CreateSubBuffer(0, align/2, 4)), []string{"CL_MISALIGNED_SUB_BUFFER_OFFSET"}},
		{"nested view", second(view.CreateSubBuffer(0, 0, 4)), []string{"CL_INVALID_MEM_OBJECT", "nest"}},
		{"view past the end", second(b.CreateSubBuffer(0, align, align+1)), []string{"CL_INVALID_VALUE"}},
		{"range that overflows", second(q.MapBuffer(b, 1, math.MaxInt64)), []string{"CL_INVALID_VALUE"}},
		{"empty buffer", second(r.context.CreateBuffer(MemReadWrite, 0)), []string{"CL_INVALID_BUFFER_SIZE"}},
		{"empty transfer", q.EnqueueWriteBuffer(b, true, 0, nil, nil), []string{"CL_INVALID_VALUE", "0 bytes"}},
		{"nil buffer", q.EnqueueFillBuffer(nil, 0, 0, 4, nil), []string{"CL_INVALID_MEM_OBJECT"}},
		{"unknown kernel", second(r.program.CreateKernel("nope")), []string{"CL_INVALID_KERNEL_NAME", "nope"}},
		{"no such argument", k.SetArgInt32(2, 0), []string{"CL_INVALID_ARG_INDEX", "argument 2 of kernel add"}},
		{"unset arguments", q.EnqueueKernel(unset, four, four, nil), []string{"CL_INVALID_KERNEL_ARGS", "add"}},
		{"released argument", q.EnqueueKernel(stale, four, four, nil), []string{"argument 0 of kernel add was released"}},
		{"binding a released buffer", k.SetArgBuffer(0, gone), []string{"CL_INVALID_MEM_OBJECT"}},
		{"released kernel", q.EnqueueKernel(released, four, four, nil), []string{"CL_INVALID_KERNEL"}},
		{"no work", q.EnqueueKernel(k, [3]int{}, four, nil), []string{"CL_INVALID_GLOBAL_WORK_SIZE"}},
		{"part of a group", q.EnqueueKernel(k, [3]int{6}, four, nil), []string{"CL_INVALID_WORK_GROUP_SIZE"}},
		{"oversized group", q.EnqueueKernel(k, tooMany, tooMany, nil), []string{"CL_INVALID_WORK_", "at most"}},
		{"empty event", new(Event).Wait(), []string{"CL_INVALID_EVENT"}},
	} {
		t.Run(c.name, func(t *testing.T) { wantMessage(t, c.err, c.want...) })
	}
}

func TestLackOfMemoryShowsAtCreationOrAtFirstUse(t *testing.T) {
	r := newRig(t)
	b, err := r.context.CreateBuffer(MemReadWrite, 1<<50)
	if err == nil {
		defer b.Release()
		err = errors.Join(r.queue.EnqueueFillBuffer(b, 0, 0, 4, nil), r.queue.Finish())
	}
	if !errors.Is(err, InvalidBufferSize) && !errors.Is(err, MemObjectAllocationFailure) && !errors.Is(err, OutOfResources) {
		t.Errorf("a petabyte gave %v", err)
	}
}

func TestReleaseDrainsTheQueueAndMayBeRepeated(t *testing.T) {
	r := newRig(t)
	b := r.buffer(bytes.Repeat([]byte{1}, 16<<20))
	got := make([]byte, b.Size())
	r.must(r.queue.EnqueueReadBuffer(b, false, 0, got, nil))
	r.queue.Release()
	if got[len(got)-1] != 1 {
		t.Error("the read was still running after Release")
	}
	r.queue.Release()
	wantMessage(t, r.queue.Flush(), "CL_INVALID_COMMAND_QUEUE")
}

// cycle returns a function that makes the calls of one decode step.
func (r *rig) cycle() func() {
	b, k, host := r.buffer(make([]byte, 4)), r.kernel("add"), make([]byte, 4)
	var event Event
	r.Cleanup(event.Release)
	must := func(err error) {
		if err != nil {
			r.Fatal(err)
		}
	}
	return func() {
		must(r.queue.EnqueueWriteBuffer(b, false, 0, host, nil))
		must(k.SetArgBuffer(0, b))
		must(k.SetArgInt32(1, 1))
		must(r.queue.EnqueueKernel(k, [3]int{4}, [3]int{4}, nil))
		must(r.queue.EnqueueReadBuffer(b, false, 0, host, &event))
		must(r.queue.Flush())
		must(event.Wait())
		_, err := event.Times()
		must(err)
	}
}

func TestACycleAllocatesNothing(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Log("not counted: under the race detector, sync.Pool drops items on purpose")
		return
	}
	if n := testing.AllocsPerRun(100, newRig(t).cycle()); n != 0 {
		t.Errorf("%v allocations a cycle", n)
	}
}

func BenchmarkCycle(b *testing.B) {
	cycle := newRig(b).cycle()
	for b.Loop() {
		cycle()
	}
}

func BenchmarkSetArg(b *testing.B) {
	k := newRig(b).kernel("add")
	for b.Loop() {
		if err := k.SetArgInt32(1, 1); err != nil {
			b.Fatal(err)
		}
	}
}
