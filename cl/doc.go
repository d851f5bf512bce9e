// Package cl binds the part of OpenCL 1.2 that gptpipe uses. It needs no cgo:
// the system's OpenCL library is loaded on the first call to [Platforms], and a
// program that never calls it never touches a driver.
//
// Handles are freed by their Release methods, never by the garbage collector.
// Release does nothing on a nil or already released handle, and must not run
// concurrently with other uses of that handle. Everything else is safe for
// concurrent use. Setting arguments, enqueueing, flushing and waiting do not
// allocate.
//
// Some drivers replace the process's signal handlers, which breaks Go's panics
// and os/signal. The package puts the handlers back. One of those that PoCL
// installs hides integer division by zero, so a kernel must never do that.
//
// OpenCL is available on Linux, macOS and Windows, on amd64 and arm64.
// Elsewhere, and under the build tag noopencl, which gives a statically linked
// program, Platforms returns [ErrNoLibrary].
package cl
