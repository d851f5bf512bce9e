package tune

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc"
	"github.com/gptpipe/gptpipe/model"
)

// A device is one on which candidates are timed.
type device struct {
	id       string
	lockFile string
	parallel int // how many candidates may be built and loaded at once
}

// findDevices returns the devices that a list names, which must be alike. An empty
// list means the best device and all that are like it.
func findDevices(list string) ([]desc.Device, error) {
	var names []string
	for name := range strings.SplitSeq(list, ",") {
		if name = strings.TrimSpace(name); name == "cpu" {
			return nil, fmt.Errorf("%w: the device cpu has no kernels to tune; name an OpenCL device", model.ErrUnsupported)
		} else if name != "" {
			names = append(names, name)
		}
	}
	all, err := desc.Devices()
	if len(all) == 0 {
		return nil, fmt.Errorf("%w: only OpenCL devices are tuned, and there is none: %w", backend.ErrNoDevice, err)
	}
	return chooseDevices(all, names)
}

func chooseDevices(all []desc.Device, names []string) ([]desc.Device, error) {
	alike := func(a, b desc.Device) bool {
		return a.Name == b.Name && a.Vendor == b.Vendor && a.Driver == b.Driver && a.MemoryBytes == b.MemoryBytes
	}
	if len(names) == 0 {
		// Two CPU devices are the same cores, and would disturb each other's times.
		return slices.DeleteFunc(slices.Clone(all), func(d desc.Device) bool {
			return !alike(d, all[0]) || d.Kind == "cpu" && d.ID != all[0].ID
		}), nil
	}
	var chosen []desc.Device
	for _, name := range names {
		i := slices.IndexFunc(all, func(d desc.Device) bool { return d.ID == name || name == "opencl" })
		switch {
		case i < 0:
			return nil, fmt.Errorf("%w: %q; gptpipe devices lists them", backend.ErrNoDevice, name)
		case len(chosen) > 0 && !alike(all[i], chosen[0]):
			return nil, fmt.Errorf("%w: %s (%s) and %s (%s) differ; tune each by itself",
				model.ErrInvalid, chosen[0].ID, chosen[0].Name, all[i].ID, all[i].Name)
		case !slices.Contains(chosen, all[i]):
			chosen = append(chosen, all[i])
		}
	}
	return chosen, nil
}

// newDevice works out how many candidates fit on a device, if each takes so many bytes.
func newDevice(d desc.Device, candidateBytes int64) device {
	// A driver takes its own share for each process, and others may want half.
	const contextBytes, mostParallel = 768 << 20, 32
	room := int(d.MemoryBytes / 2 / (candidateBytes + contextBytes))
	// The folder is shared, since tuners may differ in their user and cache. An
	// address, unlike an ID, does not depend on which devices a process can see.
	identity := sha256.Sum256([]byte(d.Name + " " + cmp.Or(d.PCIAddress, d.ID)))
	return device{
		id:       d.ID,
		lockFile: filepath.Join(os.TempDir(), fmt.Sprintf("gptpipe-tune-%x.lock", identity[:8])),
		parallel: max(min(room, runtime.GOMAXPROCS(0), mostParallel), 1),
	}
}

// lock waits until no other tuner uses the device. It calls waiting if one does.
func (d device) lock(ctx context.Context, waiting func()) (unlock func(), err error) {
	const poll = 20 * time.Millisecond
	flags := os.O_RDWR | os.O_CREATE
	if _, err := os.Stat(d.lockFile); err == nil {
		flags = os.O_RDONLY // it may be another user's
	}
	file := flock.New(d.lockFile, flock.SetFlag(flags), flock.SetPermissions(0o644))
	// Pausing first gives a tuner that is polling its turn between two of our waves.
	time.Sleep(poll + poll/4)
	locked, err := file.TryLock()
	if err == nil && !locked {
		waiting()
		_, err = file.TryLockContext(ctx, poll)
	}
	if err != nil {
		return nil, fmt.Errorf("locking %s: %w", d.id, err)
	}
	return func() { _ = file.Unlock() }, nil // exiting unlocks too
}
