//go:build !unix && !windows

package telemetry

import "time"

func processorTime() (time.Duration, bool) { return 0, false }
