package cl

import (
	"errors"
	"fmt"
)

// The three ways in which a machine can lack OpenCL. Each is mended
// differently.
var (
	ErrNoLibrary  = errors.New("no OpenCL library")
	ErrNoPlatform = errors.New("the OpenCL library found no driver")
	ErrNoDevice   = errors.New("the OpenCL driver found no device")
)

// An Error is a failed OpenCL call. It wraps its Code, so
// errors.Is(err, cl.OutOfResources) works.
type Error struct {
	Call   string // such as "clBuildProgram"
	Code   Code
	Detail string // the build log, the kernel's name or the sizes at fault; may be empty
}

func (e *Error) Error() string {
	if e.Detail == "" {
		return fmt.Sprintf("%s: %v", e.Call, e.Code)
	}
	return fmt.Sprintf("%s: %v: %s", e.Call, e.Code, e.Detail)
}

// Unwrap returns the code.
func (e *Error) Unwrap() error { return e.Code }

func check(fn function, code Code) error {
	if code == 0 {
		return nil
	}
	return &Error{Call: functionNames[fn], Code: code}
}

// refuse reports a call that breaks a rule of the specification, without
// making it. Drivers differ in which rules they enforce.
func refuse(fn function, code Code, format string, args ...any) error {
	return explain(check(fn, code), format, args...)
}

// explain gives an error from check its detail.
func explain(err error, format string, args ...any) error {
	if e, ok := errors.AsType[*Error](err); ok {
		e.Detail = fmt.Sprintf(format, args...)
	}
	return err
}

// A Code is an OpenCL status. It prints as its name in the specification.
type Code int32

// The codes that a correct program can meet and act on.
const (
	MemObjectAllocationFailure Code = -4
	OutOfResources             Code = -5
	OutOfHostMemory            Code = -6
	BuildProgramFailure        Code = -11
	InvalidWorkGroupSize       Code = -54
	InvalidBufferSize          Code = -61
)

const (
	deviceNotFound            Code = -1
	misalignedSubBufferOffset Code = -13
	failedEventInWaitList     Code = -14
	invalidValue              Code = -30
	invalidContext            Code = -34
	invalidCommandQueue       Code = -36
	invalidMemObject          Code = -38
	invalidProgram            Code = -44
	invalidKernel             Code = -48
	invalidArgIndex           Code = -49
	invalidEvent              Code = -58
	invalidGlobalWorkSize     Code = -63
	platformNotFound          Code = -1001
)

func (c Code) Error() string {
	if name, ok := codeNames[c]; ok {
		return name
	}
	return fmt.Sprintf("OpenCL status %d", int32(c))
}

var codeNames = map[Code]string{
	-1:    "CL_DEVICE_NOT_FOUND",
	-2:    "CL_DEVICE_NOT_AVAILABLE",
	-3:    "CL_COMPILER_NOT_AVAILABLE",
	-4:    "CL_MEM_OBJECT_ALLOCATION_FAILURE",
	-5:    "CL_OUT_OF_RESOURCES",
	-6:    "CL_OUT_OF_HOST_MEMORY",
	-7:    "CL_PROFILING_INFO_NOT_AVAILABLE",
	-8:    "CL_MEM_COPY_OVERLAP",
	-9:    "CL_IMAGE_FORMAT_MISMATCH",
	-10:   "CL_IMAGE_FORMAT_NOT_SUPPORTED",
	-11:   "CL_BUILD_PROGRAM_FAILURE",
	-12:   "CL_MAP_FAILURE",
	-13:   "CL_MISALIGNED_SUB_BUFFER_OFFSET",
	-14:   "CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
	-15:   "CL_COMPILE_PROGRAM_FAILURE",
	-16:   "CL_LINKER_NOT_AVAILABLE",
	-17:   "CL_LINK_PROGRAM_FAILURE",
	-18:   "CL_DEVICE_PARTITION_FAILED",
	-19:   "CL_KERNEL_ARG_INFO_NOT_AVAILABLE",
	-30:   "CL_INVALID_VALUE",
	-31:   "CL_INVALID_DEVICE_TYPE",
	-32:   "CL_INVALID_PLATFORM",
	-33:   "CL_INVALID_DEVICE",
	-34:   "CL_INVALID_CONTEXT",
	-35:   "CL_INVALID_QUEUE_PROPERTIES",
	-36:   "CL_INVALID_COMMAND_QUEUE",
	-37:   "CL_INVALID_HOST_PTR",
	-38:   "CL_INVALID_MEM_OBJECT",
	-39:   "CL_INVALID_IMAGE_FORMAT_DESCRIPTOR",
	-40:   "CL_INVALID_IMAGE_SIZE",
	-41:   "CL_INVALID_SAMPLER",
	-42:   "CL_INVALID_BINARY",
	-43:   "CL_INVALID_BUILD_OPTIONS",
	-44:   "CL_INVALID_PROGRAM",
	-45:   "CL_INVALID_PROGRAM_EXECUTABLE",
	-46:   "CL_INVALID_KERNEL_NAME",
	-47:   "CL_INVALID_KERNEL_DEFINITION",
	-48:   "CL_INVALID_KERNEL",
	-49:   "CL_INVALID_ARG_INDEX",
	-50:   "CL_INVALID_ARG_VALUE",
	-51:   "CL_INVALID_ARG_SIZE",
	-52:   "CL_INVALID_KERNEL_ARGS",
	-53:   "CL_INVALID_WORK_DIMENSION",
	-54:   "CL_INVALID_WORK_GROUP_SIZE",
	-55:   "CL_INVALID_WORK_ITEM_SIZE",
	-56:   "CL_INVALID_GLOBAL_OFFSET",
	-57:   "CL_INVALID_EVENT_WAIT_LIST",
	-58:   "CL_INVALID_EVENT",
	-59:   "CL_INVALID_OPERATION",
	-60:   "CL_INVALID_GL_OBJECT",
	-61:   "CL_INVALID_BUFFER_SIZE",
	-62:   "CL_INVALID_MIP_LEVEL",
	-63:   "CL_INVALID_GLOBAL_WORK_SIZE",
	-64:   "CL_INVALID_PROPERTY",
	-65:   "CL_INVALID_IMAGE_DESCRIPTOR",
	-66:   "CL_INVALID_COMPILER_OPTIONS",
	-67:   "CL_INVALID_LINKER_OPTIONS",
	-68:   "CL_INVALID_DEVICE_PARTITION_COUNT",
	-69:   "CL_INVALID_PIPE_SIZE",
	-70:   "CL_INVALID_DEVICE_QUEUE",
	-71:   "CL_INVALID_SPEC_ID",
	-72:   "CL_MAX_SIZE_RESTRICTION_EXCEEDED",
	-1001: "CL_PLATFORM_NOT_FOUND_KHR",
}
