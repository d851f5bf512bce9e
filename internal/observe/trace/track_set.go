package trace

import (
	"slices"
	"time"
)

// Lanes spreads slices that overlap over as few tracks as will hold them.
type Lanes struct {
	writer *Writer
	group  Group
	name   string
	tracks []Track
	ends   []time.Duration // of each track's last slice
}

// Lanes returns a set of tracks, which are added to the group as they are needed.
func (w *Writer) Lanes(g Group, name string) *Lanes {
	return &Lanes{writer: w, group: g, name: name}
}

// Take returns a track that is free from start to end.
func (l *Lanes) Take(start, end time.Duration) Track {
	i := slices.IndexFunc(l.ends, func(busyUntil time.Duration) bool { return busyUntil < start })
	if i < 0 {
		i = len(l.tracks)
		l.tracks = append(l.tracks, l.writer.Track(l.group, l.name))
		l.ends = append(l.ends, 0)
	}
	l.ends[i] = end
	return l.tracks[i]
}
