//go:build !noopencl && linux && (amd64 || arm64)

package cl

import (
	"encoding/binary"
	"errors"
	"maps"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
)

// fakeDriver stands in for hardware and faults that the test machine lacks.
func fakeDriver(functions map[function]any) *driver {
	d := newDriver()
	for fn, implementation := range functions {
		d.entries[fn] = purego.NewCallback(implementation)
	}
	return d
}

// status returns a code as a driver may: with rubbish above its 32 bits.
func status(code Code) uintptr { return 0xBAD<<32 | uintptr(uint32(code)) }

func TestNoPlatformAndNoDeviceAreToldApart(t *testing.T) {
	d := fakeDriver(map[function]any{
		getPlatformIDs: func() uintptr { return status(-1001) },
		getDeviceIDs:   func() uintptr { return status(-1) },
	})
	if _, err := d.platforms(); !errors.Is(err, ErrNoPlatform) {
		t.Errorf("error is %v, want ErrNoPlatform", err)
	}
	if _, err := (&Platform{driver: d}).Devices(); !errors.Is(err, ErrNoDevice) {
		t.Errorf("error is %v, want ErrNoDevice", err)
	}
}

// answer gives data as the clGet…Info functions do.
func answer(data []byte, size uintptr, value *byte, needed *uintptr) uintptr {
	if needed != nil {
		*needed = uintptr(len(data))
	}
	copy(unsafe.Slice(value, size), data)
	return status(0)
}

func TestWhatIsUnusableHidesNothingElse(t *testing.T) {
	const good, broken, unavailable, noCompiler, old = 1, 2, 3, 4, 5
	var handles []uintptr
	enumerate := func(room uint32, into *uintptr, count *uint32) uintptr {
		if count != nil {
			*count = uint32(len(handles))
		}
		copy(unsafe.Slice(into, room), handles)
		return status(0)
	}
	info := func(handle uintptr, name uint32, size uintptr, value *byte, needed *uintptr) uintptr {
		data := []byte{1}
		switch {
		case handle == broken:
			return status(OutOfHostMemory)
		case handle == unavailable && name == 0x1027, handle == noCompiler && name == 0x1028:
			data = []byte{0}
		case handle == old && name == 0x102F:
			data = []byte("OpenCL 1.1 Mesa")
		}
		return answer(data, size, value, needed)
	}
	d := fakeDriver(map[function]any{
		getPlatformIDs: enumerate, getPlatformInfo: info, getDeviceInfo: info,
		getDeviceIDs: func(_, _ uintptr, room uint32, into *uintptr, count *uint32) uintptr {
			return enumerate(room, into, count)
		},
	})

	handles = []uintptr{broken, good}
	platforms, err := d.platforms()
	if err != nil || len(platforms) != 1 || platforms[0].handle != good {
		t.Fatalf("got %v and %v, want the one platform that works", platforms, err)
	}
	for handle, why := range map[uintptr]string{
		broken: "CL_OUT_OF_HOST_MEMORY", unavailable: "not available", noCompiler: "no compiler", old: "1.2 is needed",
	} {
		handles = []uintptr{handle, good}
		if devices, err := platforms[0].Devices(); err != nil || len(devices) != 1 || devices[0].handle != good {
			t.Errorf("%s: got %v and %v, want the one device that works", why, devices, err)
		}
		handles = handles[:1]
		_, err := platforms[0].Devices()
		wantMessage(t, err, ErrNoDevice.Error(), why)
	}
}

func TestLibraryWithoutOpenCLIsNamed(t *testing.T) {
	_, err := openDriver([]string{"libc.so.6"})
	wantMessage(t, err, "no OpenCL library", "libc.so.6 lacks clGetPlatformIDs")
}

// The numbers are those of the Khronos headers and the vendors' extensions.
func TestVendorsPropertiesAreDecoded(t *testing.T) {
	words := func(values ...uint32) []byte {
		data, _ := binary.Append(nil, binary.NativeEndian, values)
		return data
	}
	type properties = map[uint32][]byte
	for _, c := range []struct {
		name       string
		properties properties
		address    string
		capability int
	}{
		{"standard", properties{0x1030: []byte("cl_khr_pci_bus_info"), 0x410F: words(1, 0x3b, 2, 3)}, "0001:3b:02.3", 0},
		{"NVIDIA", properties{
			0x1030: []byte("cl_khr_fp64 cl_nv_device_attribute_query"),
			0x4000: words(8), 0x4001: words(6), 0x4008: words(0xcb), 0x4009: words(0x11), 0x400A: words(2),
		}, "0002:cb:02.1", 86},
		{"NVIDIA with no domain", properties{
			0x1030: []byte("cl_nv_device_attribute_query"),
			0x4000: words(6), 0x4001: words(1), 0x4008: words(0xcb), 0x4009: words(0),
		}, "0000:cb:00.0", 61},
		{"AMD", properties{
			0x1030: []byte("cl_amd_device_attribute_query"),
			0x4037: append(words(1, 0, 0, 0, 0), 0, 0xc3, 0, 1),
		}, "0000:c3:00.1", 0},
		{"extension that is listed and fails", properties{0x1030: []byte("cl_khr_pci_bus_info")}, "", 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			all := properties{0x1019: words(4096)}
			maps.Copy(all, c.properties)
			d := fakeDriver(map[function]any{
				getDeviceInfo: func(_ uintptr, name uint32, size uintptr, value *byte, needed *uintptr) uintptr {
					data, ok := all[name]
					if !ok && name >= 0x4000 {
						return status(invalidValue)
					}
					return answer(data, size, value, needed)
				},
			})
			got, err := (&Platform{driver: d}).describe(1)
			if err != nil {
				t.Fatal(err)
			}
			if got.PCIAddress != c.address || got.ComputeCapability != c.capability || got.BaseAddrAlign != 512 {
				t.Errorf("got %+v, want %s, capability %d and views aligned to 512 bytes", got, c.address, c.capability)
			}
		})
	}
}

func TestFailedCommandReportsItsOwnStatus(t *testing.T) {
	d := fakeDriver(map[function]any{
		waitForEvents: func() uintptr { return status(failedEventInWaitList) },
		getEventInfo: func(_, _, _ uintptr, value *Code) uintptr {
			*value = OutOfResources
			return status(0)
		},
	})
	if err := (&Event{driver: d, handle: 1}).Wait(); !errors.Is(err, OutOfResources) {
		t.Errorf("error is %v, want CL_OUT_OF_RESOURCES", err)
	}
}

func TestEveryEventIsReleasedOnce(t *testing.T) {
	var made uintptr
	released := map[uintptr]int{}
	d := fakeDriver(map[function]any{
		enqueueFillBuffer: func(_, _, _, _, _, _, _, _ uintptr, event *uintptr) uintptr {
			made++
			*event = made
			return status(0)
		},
		releaseEvent: func(event uintptr) uintptr {
			released[event]++
			return status(0)
		},
	})
	q, buffer := &CommandQueue{driver: d, handle: 1}, &MemObject{handle: 1, size: 4}
	var event Event
	for range 3 {
		if err := q.EnqueueFillBuffer(buffer, 0, 0, 4, &event); err != nil {
			t.Fatal(err)
		}
	}
	event.Release()
	event.Release()
	// A fill gets an event even if its caller wants none.
	if err := q.EnqueueFillBuffer(buffer, 0, 0, 4, nil); err != nil {
		t.Fatal(err)
	}
	if want := map[uintptr]int{1: 1, 2: 1, 3: 1, 4: 1}; !maps.Equal(released, want) {
		t.Errorf("released %v, want %v", released, want)
	}
}
