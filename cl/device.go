package cl

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

const (
	deviceTypeAll = 0xFFFFFFFF

	deviceType              = 0x1000
	deviceMaxComputeUnits   = 0x1002
	deviceMaxWorkGroupSize  = 0x1004
	deviceMaxMemAllocSize   = 0x1010
	deviceMemBaseAddrAlign  = 0x1019
	deviceGlobalMemSize     = 0x101F
	deviceLocalMemSize      = 0x1023
	deviceAvailable         = 0x1027
	deviceCompilerAvailable = 0x1028
	deviceName              = 0x102B
	deviceVendor            = 0x102C
	driverVersion           = 0x102D
	deviceVersion           = 0x102F
	deviceExtensions        = 0x1030
	deviceHostUnifiedMemory = 0x1035

	deviceComputeCapabilityMajorNV = 0x4000
	deviceComputeCapabilityMinorNV = 0x4001
	devicePCIBusIDNV               = 0x4008
	devicePCISlotIDNV              = 0x4009
	devicePCIDomainIDNV            = 0x400A
	deviceTopologyAMD              = 0x4037
	devicePCIBusInfoKHR            = 0x410F
)

// DeviceType is a set of kinds of device. Simulators claim several.
type DeviceType uint64

// The kinds of device.
const (
	DeviceTypeCPU         DeviceType = 1 << 1
	DeviceTypeGPU         DeviceType = 1 << 2
	DeviceTypeAccelerator DeviceType = 1 << 3
)

// A Device describes something that runs kernels. Sizes are in bytes.
type Device struct {
	Platform      *Platform
	Name          string
	Vendor        string
	DriverVersion string
	Version       string // of OpenCL, such as "OpenCL 3.0 CUDA"
	Extensions    []string
	Type          DeviceType

	ComputeUnits     int
	MaxWorkGroupSize int // a kernel's own limit may be lower
	GlobalMemSize    int64
	MaxAllocSize     int64 // of one buffer; often a quarter of the memory
	LocalMemSize     int64
	BaseAddrAlign    int // a sub-buffer's offset is a multiple of this
	// HostUnifiedMemory says that the memory is the host's, as on an integrated GPU.
	HostUnifiedMemory bool

	ComputeCapability int    // NVIDIA's, such as 90 for 9.0; 0 on other devices
	PCIAddress        string // such as "0000:3b:00.0"; empty if the driver does not say

	handle uintptr
	lock   *sync.Mutex
}

// Exclusive returns a lock that is the same for every Device value in the
// process that stands for this device. It is for kernels that need the whole
// device to themselves. The package itself never takes it.
func (d *Device) Exclusive() *sync.Mutex { return d.lock }

func (p *Platform) describe(handle uintptr) (*Device, error) {
	r := &infoReader{driver: p.driver, fn: getDeviceInfo, handle: handle}
	lock, _ := p.driver.locks.LoadOrStore(handle, new(sync.Mutex))
	d := &Device{
		Platform:      p,
		Name:          r.text(deviceName),
		Vendor:        r.text(deviceVendor),
		DriverVersion: r.text(driverVersion),
		Version:       r.text(deviceVersion),
		Extensions:    strings.Fields(r.text(deviceExtensions)),
		Type:          read[DeviceType](r, deviceType) & (DeviceTypeCPU | DeviceTypeGPU | DeviceTypeAccelerator),

		ComputeUnits:     int(read[uint32](r, deviceMaxComputeUnits)),
		MaxWorkGroupSize: int(read[uintptr](r, deviceMaxWorkGroupSize)),
		GlobalMemSize:    read[int64](r, deviceGlobalMemSize),
		MaxAllocSize:     read[int64](r, deviceMaxMemAllocSize),
		LocalMemSize:     read[int64](r, deviceLocalMemSize),
		BaseAddrAlign:    max(1, int(read[uint32](r, deviceMemBaseAddrAlign)/8)), // reported in bits

		handle: handle,
		lock:   lock.(*sync.Mutex),
	}
	if slices.Contains(d.Extensions, "cl_nv_device_attribute_query") {
		major := read[uint32](r, deviceComputeCapabilityMajorNV)
		minor := read[uint32](r, deviceComputeCapabilityMinorNV)
		d.ComputeCapability = int(10*major + minor)
	}
	if r.err != nil {
		return nil, r.err
	}
	// OpenCL 2.0 deprecates the question, so a driver may refuse it.
	unified, _ := query[uint32](r.driver, r.fn, r.handle, deviceHostUnifiedMemory)
	d.HostUnifiedMemory = unified != 0
	d.PCIAddress = pciAddress(r, d.Extensions)
	return d, nil
}

// checkUsable says why a listed device cannot run a program. The loader exports
// every function of 1.2, but an older driver behind it may have none to jump to.
func (d *Device) checkUsable() error {
	r := &infoReader{driver: d.Platform.driver, fn: getDeviceInfo, handle: d.handle}
	available, compiles := read[uint32](r, deviceAvailable), read[uint32](r, deviceCompilerAvailable)
	switch {
	case r.err != nil:
		return r.err
	case available == 0:
		return fmt.Errorf("%s is not available", d.Name)
	case compiles == 0:
		return fmt.Errorf("%s has no compiler", d.Name)
	case strings.HasPrefix(d.Version, "OpenCL 1.0") || strings.HasPrefix(d.Version, "OpenCL 1.1"):
		return fmt.Errorf("%s has %s, and 1.2 is needed", d.Name, d.Version)
	}
	return nil
}

// pciAddress asks by the standard extension, or else by the vendor's older one.
func pciAddress(r *infoReader, extensions []string) string {
	var domain, bus, slot, function uint32
	switch {
	case slices.Contains(extensions, "cl_khr_pci_bus_info"):
		info := read[[4]uint32](r, devicePCIBusInfoKHR)
		domain, bus, slot, function = info[0], info[1], info[2], info[3]
	case slices.Contains(extensions, "cl_nv_device_attribute_query"):
		// Older drivers do not know the domain, which is 0 on most machines.
		domain, _ = query[uint32](r.driver, r.fn, r.handle, devicePCIDomainIDNV)
		bus = read[uint32](r, devicePCIBusIDNV)
		packed := read[uint32](r, devicePCISlotIDNV)
		slot, function = packed>>3, packed&7
	case slices.Contains(extensions, "cl_amd_device_attribute_query"):
		// cl_device_topology_amd: a type (1 is PCIe), 17 unused bytes, then the address.
		topology := read[[24]byte](r, deviceTopologyAMD)
		if topology[0] != 1 {
			return ""
		}
		bus, slot, function = uint32(topology[21]), uint32(topology[22]), uint32(topology[23])
	default:
		return ""
	}
	if r.err != nil {
		return ""
	}
	return fmt.Sprintf("%04x:%02x:%02x.%x", domain, bus, slot, function)
}
